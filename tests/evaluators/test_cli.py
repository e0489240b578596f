import json
import os
import socket
import subprocess
import sys

import pytest

# Loading this would fail with another message, so each fault below is found before that.
ABSENT = ("--model", "huggingface:./no/such/model")


def test_compare_prints_only_json(ensprompt, server, sheet, colour_of):
    server.respond = lambda prompt: (
        f"The answer is {colour_of(prompt)}." if "Examples" in prompt else "?"
    )
    done = ensprompt(
        *("compare", sheet, "--model", "openai:m", "--base-url", server.url, "--json"),
        *("--input", "TEXT", "--target", "colour", "--instruction", "Name it.", "--limit", 9),
        *("--selectors", "bm25"),
    )
    printed = json.loads(done.stdout)
    keys = ("format", "selector", "n", "score", "unparsed", "errors")

    assert [tuple(map(one.get, keys)) for one in printed["results"]] == [
        ("vanilla", "bm25", 9, 0, 9, 0),
        ("err", "bm25", 9, 1, 0, 0),
    ]
    assert [(one["verdict"], one["p_value"]) for one in printed["comparisons"]] == [
        ("better", 2 / 2**9)
    ]
    assert all(prompt.startswith("Name it.\n\n") for prompt in server.prompts)


def test_prompt_prints_what_compare_sends(ensprompt, server):
    ensprompt(
        "compare",
        "demo",
        "--model",
        "openai:m",
        "--base-url",
        server.url,
        "--limit",
        3,
        "--seed",
        2,
    )
    done = ensprompt("prompt", "demo", "--selector", "bm25", "--limit", 3, "--item", 1, "--seed", 2)

    assert done.stdout.removesuffix("\n") in server.prompts
    assert ensprompt("prompt", "demo", "--text", "Hi {there}").stdout.endswith(
        "Ticket: Hi {there}\nTeam:\n"
    )


def test_translation_from_the_users_files(ensprompt, server, tmp_path):
    (tmp_path / "test.tsv").write_text("Danke schön\tThank you\n", encoding="utf-8")
    (tmp_path / "pool.de").write_text("Ja\nNein\n")
    (tmp_path / "pool.en").write_text("Yes\nNo\n")
    server.respond = lambda prompt: "English: Thank you"
    done = ensprompt(
        *("compare", tmp_path / "test.tsv", "--translate", "de-en", "--metric", "chrf", "-k", 2),
        *("--examples", tmp_path / "pool.de", "--examples", tmp_path / "pool.en"),
        *("--model", "openai:m", "--base-url", server.url),
    )

    assert "100.00 [20.65, 100.00]" in done.stdout
    assert "Metric: chrf|nrefs:1" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo", "--target", "tema", "--input", "ticket"], "team"),
        (["demo", "--target", "team", "--input", "Team"], "answer cannot be an input"),
        (["demo", "--formats", "er"], "Unknown format 'er'. Choose from: vanilla, word-syntax"),
        (["demo", "--selectors", "bm24"], "Unknown selector 'bm24'. Choose from: fixed, random"),
        (["demo", "--kind", "essay"], "Choose from: choice, number"),
        (["demo", "--metric", "rouge"], "Choose from: accuracy, macro_f1"),
        (["demo", "--seeds", "one"], "seeds"),
        (["demo", "-k", 126], "k is 126, but the pool has 125"),
        (["demo", "--cot"], "--rationale"),
        (["demos"], "one of: demo, csqa"),
        (["csqa", "--data-dir", "nowhere"], "There is no nowhere"),
        (["csqa", "--instruction", "Go."], "does not apply"),
        (["demo"], "no/such/model"),
    ],
)
def test_bad_input_gets_a_short_message(ensprompt, arguments, message):
    done = ensprompt("compare", *arguments, *ABSENT)

    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert len(done.stderr) < 400


def test_an_empty_pool_and_unclear_columns_are_named(ensprompt, tmp_path):
    (tmp_path / "empty.csv").write_text("ticket,team\n")
    (tmp_path / "wide.csv").write_text("x,y,z\n1,2,3\n")

    assert (
        "empty.csv"
        in ensprompt("compare", "demo", "--examples", tmp_path / "empty.csv", *ABSENT).stderr
    )
    assert "among ['x', 'y', 'z']" in ensprompt("compare", tmp_path / "wide.csv", *ABSENT).stderr


def test_a_missing_key_or_server_is_named(ensprompt, server):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # Ours, and not listening.
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        assert (
            "Cannot reach"
            in ensprompt("compare", "demo", "--model", "openai:m", "--base-url", url).stderr
        )
    assert "OPENAI_API_KEY" in ensprompt("compare", "demo", "--model", "openai:m").stderr


@pytest.mark.parametrize(("absent", "extra"), [("typer", "eval"), ("accelerate", "local")])
def test_a_missing_extra_is_one_line(absent, extra):
    script = f"import sys; sys.modules[{absent!r}] = None; from evaluators.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "compare", "demo", *ABSENT], capture_output=True, text=True
    )

    assert done.returncode == 1
    assert (
        done.stderr
        == f'Error: {absent} is not installed. Run: pip install "ensprompt-chains[{extra}]"\n'
    )


def test_the_help_names_every_selector_and_metric(ensprompt):
    from ensprompt_chains import SELECTORS
    from evaluators.metrics.named import METRICS

    shown = ensprompt("compare", "--help").stdout
    assert [name for name in [*SELECTORS, *METRICS] if name not in shown] == []


def test_repeated_options_add_up_or_are_refused(ensprompt, sheet, server):
    command = ["compare", sheet, "--base-url", server.url, "--limit", 2, "--json"]
    command += ["--model", "openai:a", "--model", "openai:b", "--selectors", "bm25"]
    done = ensprompt(*command, "--formats", "err", "--formats", "err-fixed,word-syntax")

    assert {request["model"] for request in server.requests} == {"a", "b"}
    assert len(json.loads(done.stdout)["results"]) == 2 * 4
    assert "--limit is given 2 times" in ensprompt(*command, "--limit", 3).stderr


def test_escape_sequences_in_a_file_are_shown_as_text(ensprompt, tmp_path):
    (file := tmp_path / "a.csv").write_text("q,a\x1b[2J\n" + "\x1b]0;x\x07 one,yes\ntwo\x9b,no\n")
    prompt = ensprompt("prompt", file, "--examples", file, "-k", 2, "--text", "hi")
    refusal = ensprompt("prompt", file, "--target", "none")

    assert r"\x1b]0;x\x07 one" in prompt.stdout
    assert r"a\x1b[2J" in refusal.stderr
    assert not set(prompt.stdout + refusal.stderr) & set("\x1b\x07\x9b")


def test_output_in_a_legacy_encoding_finishes(server, tmp_path):
    rows = "".join(f"вопрос {i},{('да так', 'вовсе нет')[i % 2]}\n" for i in range(12))
    (tmp_path / "ru.csv").write_text("text,label\n" + rows, encoding="utf-8")
    command = [sys.executable, "-m", "evaluators.cli", "compare", tmp_path / "ru.csv"]
    command += ["--model", "openai:m", "--base-url", server.url, "--out", tmp_path / "run"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )

    assert (done.returncode, rb"\u0434\u0430" in done.stdout) == (0, True)
    assert "да так" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
