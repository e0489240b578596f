"""Tells whether a column's texts join several labels, and with what."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ensprompt_chains.answers.code import targets_are_code
from ensprompt_chains.answers.label_sets import SEPARATORS
from ensprompt_chains.selectors.holdout import comparable

SET_NAMES = {"categories", "classes", "emotions", "genres", "intents", "labels", "tags", "topics"}
_WORDS = re.compile(r"[a-z_-]+(?:, ?[a-z_-]+)+")
_MIN_COVERAGE = 0.6
_MAX_LABEL_WORDS = 6


def is_named(column: str, names: set[str]) -> bool:
    return not names.isdisjoint(re.split(r"[\W_]+", column.casefold()))


def separator_in(targets: Sequence[Any], column: str) -> str | None:
    """What joins several labels in a text, unless it is only a part of single labels."""
    texts = list(map(comparable, targets))
    for separator in SEPARATORS:
        lists = [split(text, separator) for text in texts if separator in text]
        parts = {part for one in lists for part in one}
        if max(map(len, lists), default=0) < 2 or targets_are_code(parts):
            continue
        if is_named(column, SET_NAMES):
            return separator
        lists += [[text] for text in texts if separator not in text]
        is_short = all(len(part.split()) <= _MAX_LABEL_WORDS for part in parts)
        if is_short and recur(lists) and (separator != "," or _commas_separate(lists, targets)):
            return separator
    return None


def split(text: str, separator: str | None) -> list[str]:
    return [
        part for one in (text.split(separator) if separator else [text]) if (part := one.strip())
    ]


def coverage(values: Sequence[str]) -> float:
    """The share of values that recur: the Good-Turing estimate that a new one is known."""
    return sum(count for count in Counter(values).values() if count > 1) / len(values)


def recur(lists: Sequence[Sequence[str]]) -> bool:
    items = [item for one in lists for item in one]
    return bool(items) and coverage(items) >= _MIN_COVERAGE


def _commas_separate(lists: Sequence[Sequence[str]], targets: Sequence[Any]) -> bool:
    """Commas also occur in numbers, dates, names and single labels."""
    if any(item.isdigit() for one in lists if len(one) > 1 for item in one):
        return False
    distinct = set(map(str, targets))
    return recombine(lists) or 2 * sum(map(bool, map(_WORDS.fullmatch, distinct))) >= len(distinct)


def recombine(lists: Sequence[Sequence[str]]) -> bool:
    """Whether the items of most lists also come alone or with others, as "food, drink" do not."""
    distinct = set(map(tuple, lists))
    seen = Counter(item for one in distinct for item in set(one))
    mixed = [
        any((item,) in distinct for item in one) or all(seen[item] > 1 for item in one)
        for one in distinct
        if len(one) > 1
    ]
    return 2 * sum(mixed) >= len(mixed)
