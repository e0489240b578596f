"""A workbook's cell as its number format shows it."""

import re
from contextlib import suppress
from datetime import date, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache
from typing import Any, NamedTuple

from .values import as_cell

# Excel shows dates under these in the reader's locale, so the file does not say how they look.
_LOCALE_DATES = ("", "General", "mm-dd-yy", "m/d/yy h:mm")
# The built-in date formats of Chinese, Japanese and Korean, which openpyxl takes for "General".
_EAST_ASIAN_DATE_IDS = frozenset([*range(27, 37), *range(50, 59)])
_LITERAL = r'"[^"]*"|\[[^\]]*\]|[\\_*].'
_AFFIX = rf'(?:{_LITERAL}|[^#0?/@"\[\\_*A-Za-z])*+'
_NUMBER = re.compile(rf"({_AFFIX})([#0,]*[#0])(?:\.(0*)(#*))?(?!,)({_AFFIX})")
_DATE_PART = re.compile(rf"{_LITERAL}|am/pm|y+|m+|d+|h+|s+", re.IGNORECASE)
_STRFTIME = {
    "yy": "%y",
    "yyyy": "%Y",
    "mm": "%m",
    "mmm": "%b",
    "mmmm": "%B",
    "dd": "%d",
    "ddd": "%a",
    "dddd": "%A",
    "ss": "%S",
    "am/pm": "%p",
}


class _NumberFormat(NamedTuple):
    prefix: str
    suffix: str
    scale: int
    spec: str  # For Python's `format`.
    min_units: int
    min_decimals: int


class _DatePart(NamedTuple):
    spec: str  # For `strftime`.
    is_padded: bool


def cell_text(cell: Any) -> str:
    """The text of openpyxl's cell, or its plain value under a format that is not known here."""
    value = cell.value
    if isinstance(value, str):
        value = value.replace("_x000D_", "\r")
    elif isinstance(value, date | time):
        value = _date(value, cell.number_format.partition(";")[0])
    elif type(value) in (int, float):
        value = _east_asian_date(cell) or _number(value, cell.number_format.split(";"))
    return str(as_cell(value))


def _east_asian_date(cell: Any) -> Any:
    if cell.style_array.numFmtId in _EAST_ASIAN_DATE_IDS:
        from openpyxl.utils.datetime import from_excel

        with suppress(OverflowError):  # Too large for a date.
            return from_excel(cell.value, cell.parent.parent.epoch)
    return None


def _number(value: float, sections: list[str]) -> str:
    plain = f"{value:.15g}" if isinstance(value, float) else str(value)  # Excel keeps 15 digits.
    own_sign = value < 0 and len(sections) > 1
    if not (form := _number_format(sections[own_sign])):
        return plain
    with localcontext(rounding=ROUND_HALF_UP):
        units, _, fraction = format(abs(Decimal(plain)) * form.scale, form.spec).partition(".")
    fraction = fraction.rstrip("0").ljust(form.min_decimals, "0")
    digits = units.zfill(form.min_units) + (f".{fraction}" if fraction else "")
    sign = "-" if value < 0 and not own_sign else ""
    return sign + form.prefix + digits + form.suffix


@lru_cache
def _number_format(pattern: str) -> _NumberFormat | None:
    if not (match := _NUMBER.fullmatch(pattern)):
        return None
    prefix, units, decimals, optional, suffix = match.groups("")
    return _NumberFormat(
        prefix=re.sub(_LITERAL, _literal, prefix),
        suffix=re.sub(_LITERAL, _literal, suffix),
        scale=100 if "%" in re.sub(_LITERAL, "", prefix + suffix) else 1,
        spec=f"{',' if ',' in units else ''}.{len(decimals + optional)}f",
        min_units=units.count("0"),
        min_decimals=len(decimals),
    )


def _date(value: date | time, pattern: str) -> str | date | time:
    if pattern in _LOCALE_DATES:
        return value
    return "".join(
        part
        if isinstance(part, str)
        else value.strftime(part.spec).removeprefix("" if part.is_padded else "0")
        for part in _date_format(pattern)
    )


@lru_cache
def _date_format(pattern: str) -> list[str | _DatePart]:
    """The parts of a date, and the text around them."""
    parts: list[str | _DatePart] = []
    end = 0
    for match in _DATE_PART.finditer(pattern):
        part = _date_part(match) if match[0][0].isalpha() else _literal(match)
        parts += [pattern[end : match.start()], part]
        end = match.end()
    return [*parts, pattern[end:]]


def _date_part(match: re.Match[str]) -> _DatePart:
    code, pattern = match[0].lower(), match.string
    # "m" means minutes beside hours or seconds, and months elsewhere.
    before, after = pattern[: match.start()].lower(), pattern[match.end() :].lower()
    is_minutes = re.search(r"h\W*$", before) or re.match(r"\W*s", after)
    specs = {
        **_STRFTIME,
        "hh": "%I" if "am/pm" in pattern.lower() else "%H",
        "mm": "%M" if is_minutes else "%m",
    }
    is_padded = len(code) > 1
    return _DatePart(specs.get(code if is_padded else code * 2, "%Y"), is_padded)


def _literal(match: re.Match[str]) -> str:
    token = match[0]
    if token.startswith("[$"):  # A currency sign and its locale, as in [$€-407].
        return token[2:-1].partition("-")[0]
    return {'"': token[1:-1], "\\": token[1:]}.get(token[0], "")
