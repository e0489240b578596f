"""What each kind of answer asks for, and what it counts as right."""

from typing import get_args

import pytest

from ensprompt_chains import AnswerKind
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
        ("number", "7", 7, True),
        ("number", "7", "70", False),
    ],
)
def test_matches(kind, answer, target, is_right):
    assert ANSWER_KINDS[kind].matches(answer, target) is is_right
