import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from fake_models import ScriptedLLM
from paper_reference import FILES, NOUNS, qa_prompt

from ensprompt_chains import InputError, hold_out
from evaluators import compare, load_task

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


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serves a folder in place of the authors' release, and returns the paths that are fetched."""
    fetched = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            fetched.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:

        def serve(folder):
            server.RequestHandlerClass = partial(Handler, directory=folder)
            return fetched

        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("ENSPROMPT_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ENSPROMPT_CACHE", str(tmp_path / "cache"))
        yield serve
        server.shutdown()


def test_the_reference_gives_the_authors_prompts(shared_data):
    lines = (shared_data / "expected/qa_prompts.jsonl").read_bytes().splitlines()

    assert len(lines) == 72
    for row in map(json.loads, lines):
        case = [row[key] for key in ("task", "item", "format", "cot")]
        assert qa_prompt(shared_data / "paper", *case) == (row["prompt"], row["gold"])


@pytest.mark.parametrize("cot", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_prompts_match_the_reference_byte_for_byte(data, name, cot):
    task = load_task(name, data_dir=data / "paper", cot=cot)

    for format, nouns in [("vanilla", []), ("err", NOUNS)]:
        for position in (0, 7):
            item = task.items[position]
            prompt = task.prompt(format).replace(nouns=nouns).format(**item.inputs)
            expected = qa_prompt(data / "paper", name, position, format, cot)
            assert (prompt, item.target.lower()) == expected


@pytest.mark.parametrize(("name", "size"), SIZES.items())
def test_the_authors_files_pass_the_checksums_and_load_whole(shared_data, serve, name, size):
    serve(shared_data / "paper")

    assert len(load_task(name).items) == size


@pytest.mark.parametrize("name", ["sports", "three-objects"])
def test_a_pool_of_test_items_never_shows_the_question_asked(data, name):
    task = load_task(name, data_dir=data / "paper")
    inputs = [item.inputs for item in task.items]
    prompt = task.prompt("err", "bm25")

    with hold_out(task.input_keys):
        renderings = prompt.render_batch(inputs)

    assert "other test items" in task.notes[0]
    assert inputs[0]["question"] in [one["question"] for one in prompt.render(inputs[0]).examples]
    for asked, rendering in zip(inputs, renderings, strict=True):
        assert len(rendering.examples) == 4
        assert asked["question"] not in [one["question"] for one in rendering.examples]


def test_a_limit_keeps_both_labels_of_a_sorted_benchmark(data):
    items = load_task("sports", data_dir=data / "paper", limit=100).items

    assert 35 <= sum(one.target == "plausible" for one in items) <= 65


def test_a_benchmark_compares_only_prompts_unless_the_classifier_is_asked_for(data):
    model, options = ScriptedLLM(respond=lambda _: "yes"), {"data_dir": data / "paper", "limit": 6}

    def variants(*given, **more):
        return [one.variant for one in compare(*given, model, **more).results]

    prompts = ["vanilla/fixed", "err/fixed"]
    assert variants("strategyqa", **options) == prompts
    assert len(model.seen) == 12
    assert variants(load_task("sports", **options)) == prompts
    assert variants("sports", classifier=True, **options) == [*prompts, "classifier"]


def test_a_changed_or_missing_download_is_refused(own_data, serve):
    serve(own_data / "paper")
    with pytest.raises(InputError, match="expected checksum"):
        load_task("sports")
    serve(own_data / "pools")
    with pytest.raises(InputError, match=r"Cannot download.*--data-dir"):
        load_task("aqua")


def test_a_benchmark_is_downloaded_once(own_data, serve, tmp_path, monkeypatch):
    folder = own_data / "paper"
    checksums = [
        f"{path.relative_to(folder).as_posix()} {hashlib.sha256(path.read_bytes()).hexdigest()}\n"
        for path in folder.rglob("date/*.json")
    ]
    (tmp_path / "paper_files.txt").write_text("".join(checksums))
    monkeypatch.setattr("evaluators.tasks.downloads.files", lambda package: tmp_path)
    fetched = serve(folder)

    for _ in range(2):
        assert load_task("date").items == load_task("date", data_dir=folder).items
    assert len(fetched) == 2
