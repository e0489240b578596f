"""Which of a table's columns are the input and the answer, for the classifier and the evaluator.

Both learn or score by the answer, so they refuse a table that leaves doubt. A selector needs only
something to match on, and guesses more freely in `QueryFields`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ensprompt_chains.answers.code import targets_are_code
from ensprompt_chains.errors import InputError
from ensprompt_chains.files.shapes import Shape
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.fields import SAMPLE_SIZE, names_an_answer
from ensprompt_chains.selectors.holdout import comparable

Rows = Sequence[Mapping[str, Any]]

_INDEX = re.compile("column 1|Unnamed: 0")  # The nameless first column that pandas writes.
_NUMBER = re.compile(r"[-+$€£%\d., ]+")
_INPUT_NAMES = {
    "body", "description", "input", "instruction", "message", "prompt", "query", "question",
    "request", "review", "sentence", "source", "text", "ticket", "utterance",
}  # fmt: skip


def inputs_and_target(
    table: Rows,
    shape: Shape | None,
    named_inputs: Sequence[str],
    target: str | None,
    *,
    others: Sequence[str] = (),
    remedy: str,
) -> tuple[list[str], str]:
    """The columns that are named, or else the obvious ones. `others` play another part."""
    inputs = list(named_inputs)
    if shape and (not inputs or target is None):
        # Earlier turns and a system prompt are inputs only where they differ from row to row.
        context = [name for name in shape.context if _varies([row.get(name) for row in table])]
        inputs, target = inputs or [*context, *shape.inputs], target or shape.target
    if inputs and target is not None:
        return inputs, target
    every = list(table[0]) if table else []
    taken = {name.strip().casefold() for name in (*inputs, target, *others, "id") if name}
    rest = [name for name in every if name.casefold() not in taken and not _INDEX.fullmatch(name)]
    if target is None:
        answers = [name for name in rest if names_an_answer(name)]
        candidates = answers or (rest if inputs else _likely_answer(table, rest))
        target = candidates[0] if len(candidates) == 1 else None
    inputs = inputs or [name for name in rest if name != target]
    if target is None or not inputs or (len(inputs) > 1 and not (named_inputs or shape)):
        raise InputError(
            f"Cannot tell which columns are the input and the answer among {every}. {remedy}"
        )
    return inputs, target


def check_header(target: str, answers: Iterable[object], *, table: str, option: str) -> None:
    """Refuse an inferred target whose name is a first row's answer. `option` would name it."""
    if any(isinstance(one, str) and one == target for one in answers):
        raise InputError(
            f"{target!r} is both the name of a column and an answer in it, so {table} "
            f"seems to have no header. Add a first row that names the columns, or pass {option}."
        )


def sample_of(table: Rows, columns: Sequence[str]) -> Rows:
    """Some rows, spread over the table, with their gaps."""
    rows = (table[i] for i in draw(SAMPLE_SIZE, len(table), seed=0, text="sample"))
    return [{name: row.get(name) for name in columns} for row in rows]


def _varies(values: Sequence[Any]) -> bool:
    return any(one != values[0] or (one and not isinstance(one, str)) for one in values)


def _likely_answer(table: Rows, names: list[str]) -> list[str]:
    """Of two columns, the one whose values recur, or else the second. None if that is unclear."""
    if len(names) != 2:
        return []
    rows = sample_of(table, names)
    values = [[comparable(row[name]) for row in rows] for name in names]
    first, second = (len(set(one)) for one in values)
    is_shorter = sum(map(len, values[0])) < sum(map(len, values[1]))
    if 2 * first <= second:
        return names[:1] if is_shorter else []
    is_label = 2 * second <= first
    if not is_label and _may_be_the_input(rows, *names):
        return []
    return [] if first < 0.9 * second and is_shorter else names[1:]


def _may_be_the_input(rows: Rows, first: str, second: str) -> bool:
    """Whether the second column is words, and is named like an input or follows data."""
    texts = [row[second] for row in rows if row[second]]
    if not all(isinstance(one, str) for one in texts) or targets_are_code(texts):
        return False
    follows_data = all(
        not isinstance(row[first], str) or _NUMBER.fullmatch(row[first]) for row in rows
    )
    is_prose = 2 * sum(" " in one for one in texts) > len(texts)
    return second.casefold() in _INPUT_NAMES or (follows_data and is_prose)
