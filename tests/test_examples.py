"""The scripts in examples/ run. The COMET one runs with the COMET tests, on their checkpoint."""

import json
import re
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from scripted_server import completion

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


def test_tool_agent(run, server, monkeypatch):
    def call_the_first_examples_tool(path, request):
        *earlier, last = request["messages"]
        if last["role"] == "tool":
            return completion(last["content"])
        prompt = last["content"]
        shown = next(one["tool_calls"] for one in earlier if one.get("tool_calls"))
        city, days = re.search(r"(?:in|for|call) ([A-Z]\w+)", prompt)[1], re.findall(r"\d", prompt)
        arguments = {"city": city} | ({"days": int(days[0])} if days else {})
        call = {"name": shown[0]["function"]["name"], "arguments": json.dumps(arguments)}
        return completion(None, tool_calls=[{"id": "1", "type": "function", "function": call}])

    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.answer = call_the_first_examples_tool

    printed = run("tool_agent")

    assert "Converted: Sunny in Riga for 2 days." in printed
    assert printed.endswith("Shipped: Sunny in Riga for 2 days.\n")


@pytest.mark.download
def test_structured_app(run):
    printed = run("structured_app")

    assert "Converted: Stay(city='Riga', nights=3" in printed
    assert "Shipped: Stay(city='Riga', nights=3" in printed
    assert "err/bm25" in printed


@pytest.mark.parametrize("name", ["structured_app", "tool_agent"])
def test_they_are_short(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40


@pytest.mark.download
def test_local_chain(run):
    assert run("local_chain") == "['Rome', 'small']\n"


@pytest.mark.download
def test_winning_recipe(run):
    printed = run("winning_recipe")

    assert "err/bm25" in printed
    assert re.search(r"After: \w+/\w+ answers", printed)


@pytest.mark.download
def test_translate(run):
    pytest.importorskip("de_core_news_sm")

    assert "cold" in run("translate")


@pytest.mark.download
def test_tune_from_csv(run):
    printed = run("tune_from_csv")

    assert re.search(r"of\s100\scalls", printed)
    assert re.search(r"The chain answers: [a-z]+\n$", printed)


@pytest.mark.download
def test_classify(run):
    printed = run("classify")

    assert "I was charged twice. billing" in printed
    assert printed.endswith("Hello? front desk\n")


def test_the_sql_metric_compares_rows_and_only_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SQL_DATABASE", "a.sqlite")
    with closing(sqlite3.connect("a.sqlite")) as database:
        database.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2);")
    same_rows = runpy.run_path(str(EXAMPLES / "sql_metric.py"))["same_rows"]
    endless = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r"

    for wrong in ("", "SELECT 1", "DELETE FROM t", "VACUUM INTO 'b.sqlite'", endless):
        assert not same_rows(wrong, "SELECT n FROM t")
    assert same_rows("SELECT 2 UNION ALL SELECT 1", "SELECT n FROM t")
    assert [one.name for one in tmp_path.iterdir()] == ["a.sqlite"]
