"""An xlsx cell as its number format shows it, for the formats that people commonly pick."""

import re
from datetime import date, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

from .cells import as_text

# Excel shows dates under these in the reader's locale, so the file does not say how they look.
_LOCALE_DATES = ("General", "mm-dd-yy", "m/d/yy h:mm")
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


def display(value: Any, number_format: str | None) -> str:
    """The cell's text, or its plain value under a format that is not known here."""
    sections = (number_format or "General").split(";")
    shown = None
    if isinstance(value, str):
        shown = value.replace("_x000D_", "\r")
    elif isinstance(value, date | time) and sections[0] not in _LOCALE_DATES:
        shown = _date(value, sections[0])
    elif type(value) in (int, float):
        shown = _number(value, sections)
    return str(as_text(value if shown is None else shown))


def _literal(token: str) -> str:
    if token.startswith("[$"):  # A currency sign and its locale, as in [$€-407].
        return token[2:-1].partition("-")[0]
    return {'"': token[1:-1], "\\": token[1:]}.get(token[0], "")


def _number(value: float, sections: list[str]) -> str:
    plain = f"{value:.15g}" if isinstance(value, float) else str(value)  # Excel keeps 15 digits.
    own_sign = value < 0 and len(sections) > 1
    pattern = _NUMBER.fullmatch(sections[own_sign])
    if not pattern:
        return plain
    prefix, whole, decimals, optional, suffix = pattern.groups("")
    amount = abs(Decimal(plain)) * (100 if "%" in re.sub(_LITERAL, "", prefix + suffix) else 1)
    with localcontext(rounding=ROUND_HALF_UP):
        digits = f"{amount:{',' if ',' in whole else ''}.{len(decimals + optional)}f}"
    units, _, fraction = digits.partition(".")
    fraction = fraction.rstrip("0").ljust(len(decimals), "0")
    digits = units.zfill(whole.count("0")) + (f".{fraction}" if fraction else "")
    sign = "-" if value < 0 and not own_sign else ""
    return sign + re.sub(_LITERAL, lambda token: _literal(token[0]), prefix + digits + suffix)


def _date(value: date | time, pattern: str) -> str:
    def render(part: re.Match[str]) -> str:
        code = part[0].lower()
        if not code[0].isalpha():
            return _literal(part[0])
        # "m" means minutes beside hours or seconds, and months elsewhere.
        before, after = pattern[: part.start()].lower(), pattern[part.end() :].lower()
        is_minutes = re.search(r"h\W*$", before) or re.match(r"\W*s", after)
        directives = {
            **_STRFTIME,
            "hh": "%I" if "am/pm" in pattern.lower() else "%H",
            "mm": "%M" if is_minutes else "%m",
        }
        text = value.strftime(directives.get(code * 2 if len(code) == 1 else code, "%Y"))
        return text.removeprefix("0") if len(code) == 1 else text

    return _DATE_PART.sub(render, pattern)
