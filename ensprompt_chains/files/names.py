"""Column names and labels, compared the way that people compare them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from ..errors import InputError, unknown


def _fold(name: str) -> str:
    """What is left of a name without its case, surrounding spaces and Unicode form."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name.strip()).casefold())


def match_columns(wanted: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """Map each wanted name to the available one, ignoring case and stray spaces."""
    names = list(available)
    return {name: _match(name, names) for name in wanted}


def _match(wanted: str, names: list[str]) -> str:
    if wanted in names:
        return wanted
    alike = [name for name in names if column_key(name) == column_key(wanted)]
    if not alike:
        raise unknown("column", wanted, names)
    if len(alike) > 1:
        raise InputError(
            f"Column {wanted!r} could be {' or '.join(map(repr, alike))}. Spell it exactly."
        )
    return alike[0]


def column_key(name: str) -> str:
    """The form in which column names are compared."""
    return " ".join(_fold(name).split())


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
