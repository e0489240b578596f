"""Tells what a target column means when it holds lists, objects, or labels with separators."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ensprompt_chains import AnswerKind, InputError
from ensprompt_chains.answers.code import targets_are_code
from ensprompt_chains.answers.label_sets import SEPARATORS
from ensprompt_chains.files.messages import tool_calls_in
from ensprompt_chains.selectors.holdout import comparable
from evaluators.tasks.answer_kinds import coverage

_ACCEPTED_NAMES = {"accepted", "aliases", "answer", "answers", "references", "solutions"}
_SET_NAMES = {"categories", "classes", "emotions", "genres", "intents", "labels", "tags", "topics"}
_WORDS = re.compile(r"[a-z_-]+(?:, ?[a-z_-]+)+")
_MIN_COVERAGE = 0.6
_MAX_LABEL_WORDS = 6


def is_named(column: str, names: set[str]) -> bool:
    return not names.isdisjoint(re.split(r"[\W_]+", column.casefold()))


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
    if is_named(column, _SET_NAMES):
        return "label_set"
    lists = [list(map(comparable, one if isinstance(one, list) else [one])) for one in targets]
    if is_named(column, _ACCEPTED_NAMES) or all(len(one) == 1 for one in lists):
        return None
    has_repeats = any(len(set(one)) < len(one) for one in lists)
    if not has_repeats and _recur(lists) and (_recombine(lists) or is_named(column, {"label"})):
        return "label_set"
    raise InputError(
        f"The column {column!r} holds lists, such as {max(structures[:50], key=len)!r:.60}. Pass "
        "--kind label_set if an answer needs all of its items, --kind text if any one is right, "
        "or --kind object if their order counts."
    )


def separator_in(targets: Sequence[Any], column: str) -> str | None:
    """What joins several labels in a text, unless it is only a part of single labels."""
    texts = list(map(comparable, targets))
    for separator in SEPARATORS:
        lists = [split(text, separator) for text in texts if separator in text]
        parts = {part for one in lists for part in one}
        if max(map(len, lists), default=0) < 2 or targets_are_code(parts):
            continue
        if is_named(column, _SET_NAMES):
            return separator
        lists += [[text] for text in texts if separator not in text]
        is_short = all(len(part.split()) <= _MAX_LABEL_WORDS for part in parts)
        if is_short and _recur(lists) and (separator != "," or _commas_separate(lists, targets)):
            return separator
    return None


def split(text: str, separator: str | None) -> list[str]:
    return [
        part for one in (text.split(separator) if separator else [text]) if (part := one.strip())
    ]


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | tuple | Mapping)


def _recur(lists: Sequence[Sequence[str]]) -> bool:
    items = [item for one in lists for item in one]
    return bool(items) and coverage(items) >= _MIN_COVERAGE


def _commas_separate(lists: Sequence[Sequence[str]], targets: Sequence[Any]) -> bool:
    """Commas also occur in numbers, dates, names and single labels."""
    if any(item.isdigit() for one in lists if len(one) > 1 for item in one):
        return False
    distinct = set(map(str, targets))
    return _recombine(lists) or 2 * sum(map(bool, map(_WORDS.fullmatch, distinct))) >= len(distinct)


def _recombine(lists: Sequence[Sequence[str]]) -> bool:
    """Whether the items of most lists also come alone or with others, as "food, drink" do not."""
    distinct = set(map(tuple, lists))
    seen = Counter(item for one in distinct for item in set(one))
    mixed = [
        any((item,) in distinct for item in one) or all(seen[item] > 1 for item in one)
        for one in distinct
        if len(one) > 1
    ]
    return 2 * sum(mixed) >= len(mixed)
