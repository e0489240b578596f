"""What each kind of answer asks for, and what it counts as right."""

from typing import get_args

import pytest

from ensprompt_chains import AnswerKind, extract_answer
from ensprompt_chains.answers.code import targets_are_code
from ensprompt_chains.answers.kinds import ANSWER_KINDS


def test_every_kind_has_a_row():
    assert tuple(ANSWER_KINDS) == get_args(AnswerKind)


# Other words would change the prompts of stored runs, whose replies would be paid for again.
@pytest.mark.parametrize(
    ("kind", "labels", "words"),
    [
        ("choice", [], "answer with the letter of the correct option"),
        ("number", [], "answer with a number"),
        ("yes_no", ["true", "false"], "answer true or false"),
        ("date", [], "answer with a date"),
        ("label", ["ham", "{spam}"], "answer with one of: ham, {spam}"),
        ("text", [], "give your answer"),
    ],
)
def test_instruction(kind, labels, words):
    assert ANSWER_KINDS[kind].instruction(labels) == words


@pytest.mark.parametrize(
    ("kind", "answer", "target", "is_right"),
    [
        ("text", "new  york.", "New York", True),
        ("text", "Cafe\u0301", "café", True),
        ("text", "York", "New York", False),
        ("text", None, "None", False),
        ("text", "the beatles", "The Beatles", True),
        ("text", "Cat food", "cat food", True),
        ("text", "ls -R", "ls -r", False),
        ("text", "cat readme", "cat README", False),
        ("text", "cp -r a", "cp -r a .", False),
        ("text", "SELECT 1", "```sql\nSELECT 1\n```", True),
        ("text", "SELECT a FROM t WHERE b = 'x'", "SELECT a FROM t WHERE b = 'X'", False),
        ("code", "Date", "date", False),
        ("code", "ls  -l \r\n\npwd", "ls -l\npwd", True),
        ("code", "echo 'a  b'", "echo 'a b'", False),
        ("code", "if a:\n    b\n    c", "if a:\n    b\nc", False),
        ("code", "SELECT a,b\n  FROM t WHERE c>=1", "SELECT a, b FROM t WHERE c >= 1 ;", True),
        ("code", '{"b":[1],"a":true}', '{"a": true, "b": [1]}', True),
        ("code", '{"a": 1}', '{"a": true}', False),
        ("code", None, "None", False),
        ("number", "7", 7, True),
        ("number", "7", "70", False),
    ],
)
def test_matches(kind, answer, target, is_right):
    assert ANSWER_KINDS[kind].matches(answer, target) is is_right


@pytest.mark.parametrize("kind", ANSWER_KINDS)
@pytest.mark.parametrize("labels", [["yes", "no"], ["date", "number", "label"], ["1", "2", "3"]])
def test_an_echo_of_the_instruction_is_no_answer(kind, labels):
    echo = f"Instruction: Read the input and {ANSWER_KINDS[kind].instruction(labels)}."
    answer = {"choice": "B", "date": "03/12/2001", "yes_no": "no"}.get(kind, labels[1])
    answer = "2" if kind == "number" else answer

    assert extract_answer(echo, kind, labels) is None
    assert extract_answer(echo.removeprefix("Instruction: "), kind, labels) is None
    assert extract_answer(f"{echo}\n\n{answer}", kind, labels) == answer


@pytest.mark.parametrize(
    "target",
    [
        *["SELECT 1", "select name from city where pop > 5", "select count(*) from city"],
        *["update t set a = 1", "MATCH (b:Boat) RETURN b", "ls", "git checkout Main"],
        *["find . -name x", "tar xzf a.tgz", "echo $HOME", "jq -r .a", "history | tail"],
        *['{"a": 1}', '["a"]', "<b>x</b>", r"\d+", "^a$", "[A-Z]+", "a.*b", "/usr/Local/bin"],
        *["print(x)", "def f(x):\n    return x", "x = 1", "import os", "getUser", "=SUM(A1:A3)"],
    ],
)
def test_code_is_recognised(target):
    assert targets_are_code([target, target, "date"])


@pytest.mark.parametrize(
    "target",
    [
        *["Select a seat from the map", "Update your address", "find a job", "cat food", "iPhone"],
        *["Paris (France)", "file(s)", "km/h", "AC/DC", "03/12/2001", "$5", "card_arrival", "C++"],
        *["well-known", "It rose - a lot.", "3 + 4 = 7", "Drop table tennis", "with love from Ann"],
    ],
)
def test_prose_is_not_code(target):
    assert not targets_are_code([target, target, "ls -l"])
