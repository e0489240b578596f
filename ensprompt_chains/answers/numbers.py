"""Numbers, read as plain decimals."""

import re
from collections.abc import Iterator
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext

from .negation import follows_not
from .reply import Mention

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


def find_numbers(text: str) -> Iterator[Mention]:
    """The numbers in a text, without the operands of its sums or the parts of times and ratios."""
    # Number words are too common in prose to count unless they stand alone.
    if (word := text.strip(".\"'} ").lower()) in _WORDS:
        yield Mention(str(_WORDS.index(word)), 0, len(text))
    for match in _NUMBER.finditer(text):
        start, end = match.span()
        before = text[max(0, start - 16) : start]
        is_operand = _OPERATOR_BEFORE.search(before) or _OPERATOR_AFTER.match(text, end)
        if not is_operand and (value := _decimal(match)):
            yield Mention(value, start, end, denied=follows_not(text, start))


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
