"""The real unbabel-comet in the product's own environment, which the first run installs."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from ensprompt_chains.errors import InputError, ModelError
from evaluators.metrics.base import Prediction
from evaluators.metrics.comet import Comet, Worker, comet_python


def words(count):
    """Text of exactly `count` tokens."""
    return " ".join(["the"] * count)


PREDICTIONS = [
    Prediction("Der Hund schläft im Garten.", "The dog sleeps outside.", "The dog is asleep."),
    Prediction("Ja.", None, "Yes."),
    Prediction("Ja.", "None", "Yes."),
    Prediction("Привет,\nмир 🙂", 'reply {"scores": []}\n\u2028', "Hello,\nworld"),
    *(Prediction(f"Satz {'lang ' * (n % 7)}{n}", words(n), f"Sentence {n}") for n in range(20)),
]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comet")
    segments = [{"src": p.source, "mt": p.answer or "", "ref": p.target} for p in PREDICTIONS]
    command = [comet_python(), "-I", Path(__file__).with_name("tiny_comet.py"), folder]
    subprocess.run(command, input=json.dumps(segments), text=True, check=True)
    return folder


@pytest.fixture(scope="module")
def direct(tiny):
    scores = json.loads((tiny / "scores.json").read_text())
    return {name: [100 * score for score in row] for name, row in scores.items()}


@pytest.fixture(scope="module")
def comet(tiny):
    metric = Comet(tiny / "regression")
    metric.prepare()
    yield metric
    metric.close()


@pytest.fixture(scope="module", autouse=True)
def _own_environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ENSPROMPT_COMET_PYTHON", raising=False)
        yield


def scores(metric, predictions):
    return metric.statistics(predictions)[:, 0].tolist()


def test_scores_equal_the_librarys_own(comet, direct, corpus_score):
    expected = direct["regression"]
    assert len({round(score, 3) for score in expected}) == len(expected)
    assert scores(comet, PREDICTIONS) == pytest.approx(expected, abs=1e-4)
    assert corpus_score(comet, PREDICTIONS) == pytest.approx(sum(expected) / len(expected), 1e-4)
    assert comet.statistics([]).shape == (0, 1)


def test_the_signature_names_the_weights(comet):
    name, model, digest, *rest = comet.signature.split("|")
    assert (name, model, rest) == ("comet", "model:regression", ["scale:100", "version:2.2.7"])
    assert len(digest.removeprefix("sha256:")) == 12


def test_one_worker_scores_each_segment_once(comet, monkeypatch):
    requests, ask = [], Worker.ask
    monkeypatch.setattr(Worker, "ask", lambda self, **r: requests.append(r) or ask(self, **r))
    a, b = Prediction("eins", "a", "one"), Prediction("eins", "b", "one")
    first, second = scores(comet, [a, a]), scores(comet, [b, a, b])
    assert first[0] == first[1] == second[1] != second[0] == second[2]
    sent = [s["mt"] for r in requests if r["action"] == "score" for s in r["segments"]]
    assert sent == ["a", "b"]
    assert "load" not in [request["action"] for request in requests]


@pytest.mark.filterwarnings("error")
def test_a_warning_comes_exactly_where_the_library_starts_to_cut(comet):
    def score(answer):
        return scores(comet, [Prediction("lang", answer, "long")])

    assert score(f"{words(507)} dog") != score(f"{words(507)} cat")
    with pytest.warns(UserWarning, match="1 answer.* scored on their start.*'lang'"):
        assert score(f"{words(508)} dog") == score(f"{words(508)} cat")


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (Prediction(words(509), "a", "b"), "ignore the end of 1 item"),
        (Prediction("a", "b", words(509)), "ignore the end of 1 item"),
        (Prediction("a", "b", ("c", "d")), "one reference, but 'a' has 2"),
    ],
)
def test_items_that_comet_cannot_judge_are_refused(comet, prediction, message):
    with pytest.raises(InputError, match=message):
        comet.statistics([PREDICTIONS[0], prediction])


def test_a_unified_checkpoint_has_one_limit_for_all_three_texts(tiny, direct):
    metric = Comet(str(tiny / "unified"))
    assert scores(metric, PREDICTIONS) == pytest.approx(direct["unified"], abs=1e-4)
    with pytest.raises(InputError, match="ignore the end"):
        metric.statistics([Prediction(words(200), words(200), words(200))])
    metric.close()


def test_an_old_file_under_a_chatty_interpreter_that_then_dies(tiny, direct, tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\necho $$ > "{tmp_path}/pid"\nprintf "Hello"\nexec "{comet_python()}" "$@"\n'
    )
    python.chmod(0o755)
    monkeypatch.setenv("ENSPROMPT_COMET_PYTHON", str(python))
    monkeypatch.setenv("SLURM_NTASKS", "4")
    metric = Comet(tiny / "legacy" / "checkpoints" / "model.ckpt")
    assert scores(metric, PREDICTIONS) == pytest.approx(direct["regression"], abs=1e-4)

    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    with pytest.raises(ModelError, match="stopped with status -9"):
        metric.statistics([Prediction("neu", "new", "new")])
    assert scores(metric, PREDICTIONS) == pytest.approx(direct["regression"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pickled", "refers to the code fractions.Fraction"),
        ("incomplete", "not in the checkpoint"),
        ("encoder", "Expected one COMET checkpoint"),
        ("absent.ckpt", "no COMET checkpoint at"),
    ],
)
def test_an_unsound_checkpoint_is_refused(tiny, name, message, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(ModelError, match=message):
        Comet(str(tiny / name)).prepare()


def test_an_unfit_interpreter_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"(?s)Cannot import unbabel-comet.*pip install"):
        Comet(tmp_path, python=sys.executable).prepare()
    with pytest.raises(ModelError, match=r"Cannot start COMET's interpreter .*absent"):
        Comet(tmp_path, python=tmp_path / "absent").prepare()


def test_a_failed_download_gives_its_cause(tmp_path, monkeypatch):
    class Forbidding(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Forbidding) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        with pytest.raises(ModelError, match=r"(?s)Unbabel/wmt22-comet-da.*403 Forbidden.*HF_TOK"):
            Comet("wmt22-comet-da").prepare()
        hub.shutdown()


def test_a_busy_worker_dies_with_its_parent(tmp_path, monkeypatch):
    comet_python()
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(60)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent_hub.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        script = "from evaluators.metrics.comet import Comet; Comet().prepare()"
        with subprocess.Popen([sys.executable, "-c", script]) as parent:
            download, _ = silent_hub.accept()
            download.settimeout(30)
            assert download.recv(4096).startswith(b"GET")
            parent.kill()
        with download:
            assert download.recv(4096) == b""


def test_the_example_scores_a_chain(tiny):
    example = Path(__file__).parents[3] / "examples/evaluate_comet.py"
    command = [sys.executable, example, tiny / "regression"]

    assert " by comet|" in subprocess.check_output(command, text=True)
