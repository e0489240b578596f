"""Dates, read as MM/DD/YYYY."""

import re
from collections.abc import Iterator

from .negation import follows_not
from .reply import Mention

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|(?:t?em|o)?ber)?\.?"
_MONTH = r"(?P<month>1[0-2]|0?[1-9])"
_DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
_FORMS = [
    re.compile(rf"(?<![0-9a-z]){form}(?!\d)", re.I | re.A)
    for form in (
        rf"{_MONTH}[/-]{_DAY}[/-]{_YEAR}",
        rf"{_YEAR}[/-]{_MONTH}[/-]{_DAY}",
        rf"{_NAME} (?:the )?{_DAY},? {_YEAR}",
        rf"{_DAY}(?: of)?[ -]{_NAME},?[ -]{_YEAR}",
    )
]


def find_dates(text: str) -> Iterator[Mention]:
    """The dates in a text that give a day, a month and a year."""
    matches = (match for form in _FORMS for match in form.finditer(text))
    for match in sorted(matches, key=re.Match.start):
        name = match["month"].lower()
        month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
        value = f"{month:02}/{int(match['day']):02}/{match['year']}"
        yield Mention(value, *match.span(), denied=follows_not(text, match.start()))
