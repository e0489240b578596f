"""Tells what a target column means when it holds lists, objects, or labels with separators."""

from collections.abc import Mapping, Sequence
from typing import Any

from ensprompt_chains import AnswerKind, InputError
from ensprompt_chains.classification.separators import (
    SET_NAMES,
    is_named,
    recombine,
    recur,
    separator_in,
)
from ensprompt_chains.files.messages import tool_calls_in
from ensprompt_chains.selectors.holdout import comparable

_ACCEPTED_NAMES = {"accepted", "aliases", "answer", "answers", "references", "solutions"}


def structured_kind(targets: Sequence[Any], column: str) -> AnswerKind | None:
    """`tool_calls`, `object` or `label_set`; None for one answer a row, or a list of right ones."""
    structures = [one for one in targets if isinstance(one, list | Mapping)]
    if not structures:
        return "label_set" if separator_in(targets, column) else None
    calls = list(map(tool_calls_in, structures))
    if any(calls) and None not in calls:
        return "tool_calls"  # Where the target is text, the right thing is to call nothing.
    if any(isinstance(one, Mapping) or not all(map(_is_scalar, one)) for one in structures):
        return "object"
    if is_named(column, SET_NAMES):
        return "label_set"
    lists = [list(map(comparable, one if isinstance(one, list) else [one])) for one in targets]
    if is_named(column, _ACCEPTED_NAMES) or all(len(one) == 1 for one in lists):
        return None
    has_repeats = any(len(set(one)) < len(one) for one in lists)
    if not has_repeats and recur(lists) and (recombine(lists) or is_named(column, {"label"})):
        return "label_set"
    raise InputError(
        f"The column {column!r} holds lists, such as {max(structures[:50], key=len)!r:.60}. Pass "
        "--kind label_set if an answer needs all of its items, --kind text if any one is right, "
        "or --kind object if their order counts."
    )


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | tuple | Mapping)
