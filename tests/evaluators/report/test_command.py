"""`ensprompt report`."""

import csv
import json

import pytest
from fake_models import ScriptedLLM

from evaluators import compare

# Each reply, and the cell that a spreadsheet must get.
CELLS = {
    "=1+1": "'=1+1",
    " =1+1": "' =1+1",
    "\t@SUM(A1)": "'\t@SUM(A1)",
    "+1+cmd|x": "'+1+cmd|x",
    "-2+3": "'-2+3",
    "-5": "-5",
    " -1.5e3": " -1.5e3",
    'café, "Ж"\r\n=1': 'café, "Ж"\r\n=1',
    "yes": "yes",
}


@pytest.fixture
def run(quiz, tmp_path):
    """Item n gets the nth reply of CELLS, and the last item fails."""

    def respond(prompt):
        return list(CELLS)[int(prompt.rpartition(" q")[2][0])]

    task = quiz(len(CELLS) + 1, name="=task", selectors=["random"], seeds=[3, 4])
    compare(model=ScriptedLLM(respond=respond), out=tmp_path / "run", **task)
    return tmp_path / "run"


def test_exports_hold_every_reply_and_csv_holds_no_formula(ensprompt, run, tmp_path):
    sheet, lines = tmp_path / "all.csv", tmp_path / "all.jsonl"
    done = ensprompt("report", run, "--csv", sheet, "--jsonl", lines)
    assert done.stdout.endswith(f"Report: {run / 'report.html'}\n")

    records = [json.loads(line) for line in lines.read_bytes().splitlines()]
    assert [(one["variant"], one["seed"], one["item"]) for one in records] == [
        (variant, seed, item)
        for variant in ("vanilla/random", "err/random")
        for seed in (3, 4)
        for item in range(10)
    ]
    assert [one["reply"] for one in records[:10]] == [*CELLS, None]
    right, failed = records[-2:]
    assert (right["task"], right["answer"], right["score"]) == ("=task", "yes", 1)
    assert (len(right["nouns"]), len(right["examples"])) == (2, 4)
    for text in (*right["nouns"], right["examples"][0]["question"], right["inputs"]["question"]):
        assert text in right["prompt"]
    assert (failed["score"], failed["error"]) == (0, "IndexError: list index out of range")

    assert sheet.read_bytes().startswith(b"\xef\xbb\xbftask,")
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [list(row) for row in rows] == [list(record) for record in records]
    assert [row["reply"] for row in rows[:10]] == [*CELLS.values(), ""]
    assert rows[0]["task"] == "'=task"
    assert json.loads(rows[-2]["examples"]) == right["examples"]


def test_another_metric_reaches_the_json_the_page_and_the_export(ensprompt, run, tmp_path):
    done = ensprompt("report", run, "--metric", "chrf", "--json", "--jsonl", tmp_path / "all")
    assert {one["metric"] for one in json.loads(done.stdout)["results"]} == {"chrf"}
    assert str(run / "report.html") in done.stderr
    assert "nrefs:1" in (run / "report.html").read_text("utf-8")
    assert json.loads((tmp_path / "all").read_bytes().splitlines()[8])["score"] == 100


def test_compare_writes_the_report_and_report_calls_no_model(ensprompt, server, tmp_path):
    model = ["--model", "openai:m", "--base-url", server.url]
    first = ensprompt("compare", "demo", *model, "--limit", 3, "--out", tmp_path)
    page, calls = (tmp_path / "report.html").read_bytes(), len(server.requests)
    assert ensprompt("report", tmp_path).stdout == first.stdout
    assert ((tmp_path / "report.html").read_bytes(), len(server.requests)) == (page, calls)


def test_an_export_never_overwrites_the_store(ensprompt, run):
    done = ensprompt("report", run, "--csv", run / "store.sqlite")
    assert (done.returncode, "Export to another file" in done.stderr) == (1, True)
    assert ensprompt("report", run).returncode == 0


def test_a_folder_without_a_run_is_refused(ensprompt, tmp_path):
    done = ensprompt("report", tmp_path)
    assert (done.returncode, "no run folder" in done.stderr) == (1, True)
    assert not list(tmp_path.iterdir())
