"""What release 0.1.0 stored opens whole, with the same prompts and scores, and resumes for free."""

import json
import multiprocessing
import os
import runpy
import shutil
import signal
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
from fake_models import ScriptedLLM
from langchain_openai import ChatOpenAI
from scripted_server import ScriptedServer

from ensprompt_chains import load_chain, load_model, load_recipe
from evaluators import compare, load_findings, write_report

FIXTURES = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
# With the changelog's upgrade steps.
with patch("evaluators.compare", partial(compare, halve=True, classifier=False)):
    WRITER = runpy.run_path(str(FIXTURES / "write.py"))
FIGURES = ("variant", "n", "score", "low", "high", "unparsed", "errors", "input_tokens")
PAIRED = ("variant", "baseline", "n", "difference")


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    for name in ("run-folders", "tiny-model"):
        shutil.copytree(FIXTURES / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def old_server(server):
    with ScriptedServer(WRITER["answer"], port=WRITER["PORT"]) as running:
        yield running


def assert_same_figures(findings, name):
    for part, fields in [("results", FIGURES), ("comparisons", PAIRED)]:
        for found, expected in zip(
            findings.to_dict()[part], EXPECTED["runs"][name][part], strict=True
        ):
            assert {field: found[field] for field in fields} == pytest.approx(
                {field: expected[field] for field in fields}
            )
            # Past right-or-wrong scores, a p-value is drawn by permutation.
            p_value = expected.get("uncorrected_p_value", 0)
            assert found.get("uncorrected_p_value", 0) == pytest.approx(p_value, abs=0.02)


def rows(name, query):
    with closing(sqlite3.connect(f"run-folders/{name}/store.sqlite")) as database:
        return database.execute(query).fetchall()


def calls(name):
    return rows(
        name,
        "SELECT key, prompt, reply, error, input_tokens FROM calls JOIN models ON id = model"
        " WHERE info NOT LIKE '%no model%' ORDER BY key",
    )


@pytest.mark.parametrize("name", WRITER["RUNS"])
def test_a_run_folder_opens_with_its_scores(name):
    before = calls(name)
    findings = load_findings(f"run-folders/{name}")

    assert_same_figures(findings, name)
    assert [one.recipe for one in findings.results] == [
        one["recipe"] for one in EXPECTED["runs"][name]["results"]
    ]
    assert (calls(name), rows(name, "PRAGMA user_version")) == (before, [(2,)])


def test_its_report_can_be_written():
    assert "<h3>Search</h3>" in write_report(load_findings("run-folders/tune")).read_text()


@pytest.mark.parametrize("name", WRITER["RUNS"])
def test_resuming_makes_no_call_and_changes_no_recipe(name, old_server):
    folder, before = Path("run-folders", name), calls(name)
    recipes = {path: path.read_bytes() for path in folder.glob("recipes/*/*")}
    findings = WRITER["RUNS"][name](folder)

    assert (old_server.requests, calls(name)) == ([], before)
    assert {path: path.read_bytes() for path in recipes} == recipes
    assert [one.score for one in findings.results] == pytest.approx(
        [one["score"] for one in EXPECTED["runs"][name]["results"]]
    )


def test_a_stock_pipelines_replies_are_kept():
    before = calls("pipeline")
    WRITER["pipeline_run"](Path("run-folders/pipeline"))

    assert calls("pipeline") == before != []


@pytest.mark.parametrize(("dtype", "is_same"), [("float32", True), ("bfloat16", False)])
@pytest.mark.parametrize("name", ["local-name", "local-object"])
def test_a_local_models_replies_are_kept_for_float32_alone(name, dtype, is_same):
    before, options = calls(name), {"max_tokens": 4, "dtype": dtype}
    model = {"model": "huggingface:tiny-model", "model_options": options}
    if name == "local-object":
        model = {"model": load_model("huggingface:tiny-model", **options)}
    WRITER["compare"](**model, **WRITER["SMALL"], out=Path("run-folders", name))

    assert len(calls(name)) == len(before) * (1 if is_same else 2)


def test_tune_asks_again_for_the_errors_that_it_stored(old_server):
    with closing(sqlite3.connect("run-folders/tune/store.sqlite")) as database, database:
        failed = database.execute(
            "UPDATE calls SET reply = NULL, error = 'Timeout' WHERE rowid % 3"
        )
    tuning = WRITER["RUNS"]["tune"]("run-folders/tune")

    assert len(old_server.requests) == failed.rowcount > 0
    assert [one.score for one in tuning.results] == pytest.approx(
        [one["score"] for one in EXPECTED["runs"]["tune"]["results"]]
    )


@pytest.mark.parametrize(
    "changed",
    [
        lambda model: model(**WRITER["HEADERS"]),
        lambda model: model().bind(top_p=0.5),
        lambda model: model(default_headers={"x-route": "green-deployment"}).bind(top_p=0.5),
        lambda model: model(**WRITER["HEADERS"], seed=1).bind(top_p=0.5),
    ],
)
def test_another_model_gets_none_of_its_replies(changed, old_server):
    model = changed(
        lambda **more: ChatOpenAI(model="m", base_url=WRITER["URL"], api_key="x", **more)
    )
    compare(WRITER["TICKETS"][:4], model, prompt=WRITER["OWN"], out="run-folders/own-prompt")

    assert len(calls("own-prompt")) == 8 + 8


@pytest.mark.parametrize("path", EXPECTED["prompts"])
def test_a_recipe_gives_the_same_prompt(path):
    model = ScriptedLLM(respond=lambda prompt: " billing")

    assert load_recipe(path).format(**WRITER["QUERY"]) == EXPECTED["prompts"][path]
    assert load_chain(path, model).invoke(WRITER["QUERY"]) == "billing"
    assert model.seen == [EXPECTED["prompts"][path]]


def _migrate_until_killed(statements):
    connect = sqlite3.connect

    def counted(statement):
        nonlocal statements
        statements -= statement.startswith(("ALTER", "UPDATE", "PRAGMA user_version ="))
        if statements < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(counted)
        return database

    sqlite3.connect = traced
    load_findings("run-folders/compare")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("statements", [1, 9, 12, 17])
def test_a_kill_during_the_migration_loses_nothing(statements):
    before = calls("compare")
    process = multiprocessing.get_context("fork").Process(
        target=_migrate_until_killed, args=[statements]
    )
    process.start()
    process.join()

    assert process.exitcode == -signal.SIGKILL
    assert (rows("compare", "PRAGMA user_version"), calls("compare")) == ([(1,)], before)
    assert_same_figures(load_findings("run-folders/compare"), "compare")


def test_a_completion_models_replies_are_found_without_the_stops_that_it_was_sent():
    findings = WRITER["completion_run"]("run-folders/completion")

    assert len(calls("completion")) == 6
    assert [one.n for one in findings.results] == [3, 3]
