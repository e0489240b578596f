import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ensprompt_chains import InputError, hold_out
from evaluators import load_task

SIZES = {
    "csqa": 1221,
    "strategyqa": 1012,
    "date": 365,
    "sports": 996,
    "logical-fallacy": 1012,
    "three-objects": 296,
    "gsm8k": 1319,
    "aqua": 254,
    "known-unknowns": 42,
}


@pytest.mark.parametrize("cot", [False, True])
@pytest.mark.parametrize(("name", "size"), SIZES.items())
def test_prompts_match_the_authors_byte_for_byte(shared_data, name, size, cot):
    lines = (shared_data / "expected/qa_prompts.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [row for row in map(json.loads, lines) if (row["task"], row["cot"]) == (name, cot)]
    task = load_task(name, data_dir=shared_data / "paper", cot=cot)

    assert (len(task.items), len(rows)) == (size, 4)
    for row in rows:
        item = task.items[row["item"]]
        assert (
            task.prompt(row["format"]).replace(nouns=row["nouns"]).format(**item.inputs)
            == row["prompt"]
        )
        assert item.target.lower() == row["gold"]


@pytest.mark.parametrize("name", ["sports", "three-objects"])
def test_a_pool_of_test_items_never_shows_the_question_asked(shared_data, name):
    task = load_task(name, data_dir=shared_data / "paper")
    inputs = [item.inputs for item in task.items]
    prompt = task.prompt("err", "bm25")

    with hold_out(task.input_keys):
        renderings = prompt.render_batch(inputs)

    assert "other test items" in task.notes[0]
    assert inputs[0]["question"] in [one["question"] for one in prompt.render(inputs[0]).examples]
    for asked, rendering in zip(inputs, renderings, strict=True):
        assert len(rendering.examples) == 4
        assert asked["question"] not in [one["question"] for one in rendering.examples]


def test_a_limit_keeps_both_labels_of_a_sorted_benchmark(shared_data):
    items = load_task("sports", data_dir=shared_data / "paper", limit=100).items

    assert 35 <= sum(one.target == "plausible" for one in items) <= 65


def test_a_benchmark_is_downloaded_once_and_checksummed(shared_data, tmp_path, monkeypatch):
    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            fetched.append(self.path)

    fetched, mirror = [], tmp_path / "mirror"
    for folder in ("qa/data/commonsense/date", "qa/data/commonsense/sports"):
        (mirror / folder).mkdir(parents=True)
        for name in ("train.json", "test.json"):
            shutil.copyfile(
                shared_data / "paper/qa/data/commonsense/date" / name, mirror / folder / name
            )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=mirror)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("ENSPROMPT_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ENSPROMPT_CACHE", str(tmp_path / "cache"))

        assert [len(load_task("date").items) for _ in range(2)] == [365, 365]
        assert len(fetched) == 2
        with pytest.raises(InputError, match="checksum"):
            load_task("sports")
        with pytest.raises(InputError, match="--data-dir"):
            load_task("aqua")
        server.shutdown()
