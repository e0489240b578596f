"""Refuses a row of units or totals, which describes a table and is no example."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import InputError

Example = Mapping[str, Any]

_MIN_ROWS = 3  # Fewer add up by chance, as 1, 2 and 3 do.
_NUMBER = re.compile(r"(-?)[$€£¥]?((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)%?")
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.I)
_BRACKETED = re.compile(r"\(\D+\)|\[\D+\]")


def check_ends(examples: Sequence[Example], first_place: str, last_place: str) -> None:
    """Raise if the first example holds units, or the last one totals. Their cells must show it."""
    if len(examples) <= _MIN_ROWS:
        return
    if _holds_units(examples[0], examples[1:]):
        content = f"{first_place} looks like a row of units: it has words above numbers"
    elif _holds_totals(examples[-1], examples[:-1]):
        content = f"{last_place} looks like a row of totals: it adds up the rows above it"
    else:
        return
    raise InputError(
        f"{content.capitalize()}. Delete it, or if it is an example, move it among the others."
    )


def _holds_units(row: Example, below: Sequence[Example]) -> bool:
    """Whether it has only words over numbers, and blanks or brackets over the other columns."""
    units = [
        name
        for name, cell in row.items()
        if cell and _number(cell) is None and all(_number(one[name]) is not None for one in below)
    ]
    rest = [cell for name, cell in row.items() if name not in units]
    is_set_off = bool(rest) or all(_BRACKETED.fullmatch(str(row[name])) for name in units)
    return bool(units) and is_set_off and all(not c or _BRACKETED.fullmatch(str(c)) for c in rest)


def _holds_totals(row: Example, above: Sequence[Example]) -> bool:
    """Whether a column adds up, in a row that says "Total" or has no words where others do."""
    if not any(_is_sum(cell, name, above) for name, cell in row.items()):
        return False
    words = [str(cell) for cell in row.values() if cell and _number(cell) is None]
    has_gap = any(cell == "" and all(one[name] for one in above) for name, cell in row.items())
    return any(map(_TOTAL.fullmatch, words)) or (has_gap and not words)


def _is_sum(cell: Any, name: str, above: Sequence[Example]) -> bool:
    if not (total := _number(cell)):
        return False
    terms = list(filter(None, (_number(one[name]) for one in above)))
    return len(terms) >= _MIN_ROWS and math.isclose(sum(terms), total)


def _number(cell: Any) -> float | None:
    found = isinstance(cell, str) and _NUMBER.fullmatch(cell)
    return float(found[1] + found[2].replace(",", "")) if found else None
