"""The scripts in examples/ run. The COMET one runs with the COMET tests, on their checkpoint."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
HEADING = "Examples with similar"


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(name):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", ["string_prompt", "chat_prompt", "agent"])
def test_the_one_line_adds_two_headings(run, name):
    before, after = run(name).split("After:")

    assert (before.count(HEADING), after.count(HEADING)) == (0, 2)


@pytest.mark.download
def test_local_chain(run):
    assert run("local_chain") == "['Rome', 'small']\n"


@pytest.mark.download
def test_winning_recipe(run):
    printed = run("winning_recipe")

    assert "err/bm25" in printed
    assert "After: vanilla/random answers" in printed


@pytest.mark.download
def test_translate(run):
    pytest.importorskip("de_core_news_sm")

    assert "cold" in run("translate")


@pytest.mark.download
def test_tune_from_csv(run):
    printed = run("tune_from_csv")

    assert re.search(r"of\s60\scalls", printed)
    assert re.search(r"The chain answers: [a-z]+\n$", printed)


@pytest.mark.download
def test_classify(run):
    printed = run("classify")

    assert "I was charged twice. billing" in printed
    assert printed.endswith("Hello? front desk\n")
