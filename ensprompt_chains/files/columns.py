"""Finds the header, which may lie under a title, and compares names the way that people do."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile, pairwise
from statistics import median_low
from typing import Any

from ..errors import InputError, unknown

HEAD_ROWS = 100


def _fold(name: str) -> str:
    """What is left of a name without its case, surrounding spaces and Unicode form."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name.strip()).casefold())


def match_columns(wanted: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """Map each wanted name to the available one, ignoring case and stray spaces."""
    names = list(available)
    return {name: _match(name, names) for name in wanted}


def spellings(wanted: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Each name as the rows spell it. A path to a nested value stays as it is."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    paths = [n for n in wanted if "." in n and any(value_at(row, n) is not None for row in rows)]
    return match_columns(wanted, [*names, *paths])


def _match(wanted: str, names: list[str]) -> str:
    if wanted in names:
        return wanted
    alike = [name for name in names if _column_key(name) == _column_key(wanted)]
    if not alike:
        raise unknown("column", wanted, names)
    if len(alike) > 1:
        raise InputError(
            f"Column {wanted!r} could be {' or '.join(map(repr, alike))}. Spell it exactly."
        )
    return alike[0]


def _column_key(name: str) -> str:
    """The form in which column names are compared."""
    return " ".join(_fold(name).split())


def by_folded_key(record: Mapping[Any, Any]) -> dict[str, Any]:
    """A record under keys in lower case, for looking up the names that a shape prescribes."""
    return {str(key).strip().casefold(): value for key, value in record.items()}


def value_at(value: Any, name: str) -> Any:
    """The field of this name, or else the one at a path such as `answers.text.0`, or None."""
    if isinstance(value, Mapping) and (name in value or "." not in name):
        return value.get(name)
    for step in name.split("."):
        if isinstance(value, Mapping):
            value = value[step] if step in value else by_folded_key(value).get(step.casefold())
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def unify_labels(values: Iterable[str]) -> list[str]:
    """Respell labels that differ only in case, surrounding spaces or Unicode form as one.

    The most common spelling wins, and the first seen on a tie.
    """
    labels = [value.strip() for value in values]
    winners: dict[str, str] = {}
    respelled = {
        label: winners.setdefault(_fold(label), label) for label, _ in Counter(labels).most_common()
    }
    return [respelled[label] for label in labels]


def extent(cells: Sequence[str]) -> int:
    """The length of a row without the empty cells at its end."""
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


def has_columns(cells: Sequence[str], columns: Sequence[str]) -> bool:
    """Whether a row names every one of the columns."""
    return set(map(_column_key, columns)) <= set(map(_column_key, cells))


def find_header(head: Sequence[list[str]], columns: Sequence[str]) -> int:
    """The header's index among a file's first rows, of which at least one is not blank."""
    filled = [index for index, cells in enumerate(head) if any(cells)]
    for index in filled if columns else ():
        # One name alone could be a value in a data row, so the layout has to agree.
        if has_columns(head[index], columns) and (len(set(columns)) > 1 or _opens(head, index)):
            return index
    return next(index for index in filled if not _is_title(head[index], head[index + 1 :]))


def _count(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _opens(head: Sequence[list[str]], index: int) -> bool:
    """Whether a row follows a blank one, or is wider than all above it."""
    width = extent(head[index])
    return all(extent(cells) < width for cells in head[:index]) or not any(head[index - 1])


def _is_title(cells: list[str], below: Sequence[list[str]]) -> bool:
    """Whether a row is too sparse to be the header of the table below it."""
    table = list(dropwhile(lambda row: _count(row) < 2, filter(any, below)))
    if len(table) < 2:
        return False
    if _count(cells) == 1:
        return extent(cells) < extent(table[0]) and median_low(map(len, table[1:])) > 1
    # Several cells are still a title if a blank row sets them off, or if each spans some columns.
    spans = any(name and not after for name, after in pairwise(cells[: extent(cells)]))
    return (spans or not any(below[0])) and 2 * _count(cells) <= median_low(map(_count, table))
