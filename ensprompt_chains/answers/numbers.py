"""Finds numbers, as plain decimals, and dates, as MM/DD/YYYY."""

import re
from collections.abc import Iterator
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext

from .mentions import Mention, follows_not

_FRACTION_PLACES = 12
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_WORDS = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
).split()

_NUMBER = re.compile(
    r"""(?<![0-9a-z])(?<!step[ ])
    (?P<minus>(?<![)%])-[$€£¥]?)?
    (?: (?:(?P<whole>\d{1,20})[ ]?(?=\\|(?<=[ ])\d{1,2}/\d))?
        (?P<latex>\\[dt]?frac\{)?(?P<top>-?\d{1,30}(?:\.\d{1,30})?)
        (?(latex)\}\{|[ ]?/[ ]?)(?P<bottom>\d{1,30}+(?:\.\d{1,30})?)\}?
      | (?P<digits>(?:\d{1,3}(?:,\d\d){0,3}(?:(?:[, ]|\{,\})\d{3}(?!\d|-\w))++|\d++)(?:\.\d++)?
                  |(?<!\.)\.\d++)
        (?:(?:e|[ ]?(?:[x×*]|\\times)[ ]?10\^\{?)(?P<exponent>[+-]?\d{1,3})(?!\d)\}?)?
    )
    (?:[ ](?P<scale>thousand|million|billion|trillion)\b)?""",
    re.I | re.X,
)
_OPERATOR = r"(?:[+*×÷x/-]|\\times|\\cdot|\\div)"
_OPERATOR_BEFORE = re.compile(rf"(?:[\d)%] ?{_OPERATOR} ?\$?|\d[:,]|(?:[_^√]|\\sqrt)\{{?)\Z")
_OPERATOR_AFTER = re.compile(rf"[:,e]\d|[)%]? ?(?:(?:{_OPERATOR}|=) ?[$(]?-?\d|[\^√π]|\\sqrt|\\pi)")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|(?:t?em|o)?ber)?\.?"
_MONTH = r"(?P<month>1[0-2]|0?[1-9])"
_DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
_DATE_FORMS = [
    re.compile(rf"(?<![0-9a-z]){form}(?!\d)", re.I | re.A)
    for form in (
        rf"{_MONTH}[/-]{_DAY}[/-]{_YEAR}",
        rf"{_YEAR}[/-]{_MONTH}[/-]{_DAY}",
        rf"{_MONTH_NAME} (?:the )?{_DAY},? {_YEAR}",
        rf"{_DAY}(?: of)?[ -]{_MONTH_NAME},?[ -]{_YEAR}",
    )
]


def find_numbers(text: str) -> Iterator[Mention]:
    """The numbers in a text, without the operands of its sums or the parts of times and ratios."""
    # Number words are too common in prose to count unless they stand alone.
    if (word := text.strip(".\"'} ").lower()) in _WORDS:
        yield Mention(str(_WORDS.index(word)), 0, len(text), may_continue=True)
    for match in _NUMBER.finditer(text):
        start, end = match.span()
        before = text[max(0, start - 16) : start]
        is_operand = _OPERATOR_BEFORE.search(before) or _OPERATOR_AFTER.match(text, end)
        if not is_operand and (value := _decimal(match)):
            yield Mention(value, start, end, follows_not(text, start), may_continue=True)


def _decimal(match: re.Match[str]) -> str | None:
    # Wide enough to round no digit that was written.
    with localcontext(Context(prec=len(match[0]) + 60, Emax=MAX_EMAX, Emin=MIN_EMIN)):
        if match["digits"]:
            number = Decimal(re.sub("[{, }]", "", match["digits"]))
        elif Decimal(match["bottom"]):
            fraction = Decimal(match["top"]) / Decimal(match["bottom"])
            number = int(match["whole"] or 0) + round(fraction, _FRACTION_PLACES)
        else:
            return None
        scale = _SCALES.get((match["scale"] or "").casefold(), 0)
        number = number.scaleb(int(match["exponent"] or 0) + scale).normalize()
        return f"{-number if match['minus'] else +number:f}"


def find_dates(text: str) -> Iterator[Mention]:
    """The dates in a text that give a day, a month and a year."""
    matches = (match for form in _DATE_FORMS for match in form.finditer(text))
    for match in sorted(matches, key=re.Match.start):
        name = match["month"].lower()
        month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
        value = f"{month:02}/{int(match['day']):02}/{match['year']}"
        yield Mention(value, *match.span(), negated=follows_not(text, match.start()))
