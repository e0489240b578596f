"""Tells a rating from the numbers that describe its scale."""

import re
from collections.abc import Iterator, Sequence

from .mentions import Finder, Mention

_COMMON_SCALE_TOPS = (5, 10, 20, 100)
_VALUE = re.compile(r"(-?\d{1,9}(?:\.\d++)?)(?: stars?| points?)?", re.I)
_RANGE = r"-?\d{1,3}(?:[ ]\([^()]{1,40}\))?[ -]?(?:to|through|and|[-–—])[ -]?\d{1,3}\b"
_SCALE = re.compile(
    rf"""\bscale[ ](?:of[ ]|from[ ]|between[ ]|\()?(?:{_RANGE}|\d{{1,3}}\b)
      | (?<![\d.])(?:{_RANGE}|\d{{1,3}})(?:[ -](?:point|star))?[ ](?:rating[ ])?scale\b
      | \A(?:from[ ]{_RANGE}|out[ ]of[ ]\d{{1,3}}(?:[ ]stars)?),[ ]
      | \((?:[01][ ]?(?:to|[-–])[ ]?|out[ ]of[ ])\d{{1,3}}\)
      | \b(?:with|where|and)[ ]\d{{1,3}}[ ](?:being|is|means|=)[ ](?:the[ ]|very[ ])?
          (?:\w+est|worst|most|least|poor|bad|terrible|excellent|perfect|great|good)\b""",
    re.I | re.X,
)
_OUT_OF = re.compile(
    r"""(?<![\w/.,])(?P<score>\d{1,3}(?:\.\d\d?)?|[a-z]{3,5}(?=[ ]out[ ]of[ ](?:five|ten)))
        (?:[ ](?:stars?|points?))?
        (?P<maximum>
            (?:(?P<slash>[ ]?/[ ]?)|[ ]out[ ]of[ ](?:a[ ]possible[ ])?|[ ]of[ ](?=\d+[ ]stars))
            (?P<top>\d{1,3}(?:,\d{3})*+(?:\.0)?|five|ten)\b(?![./]\d))""",
    re.I | re.X,
)
_RATES = re.compile(
    r"""(?: \b(?:I|we)(?:'d|'ll|[ ]would|[ ]will)?[ ](?:rate|give|score)(?:[ ][a-z]+){0,5}
          | \brat(?:ing|ed)(?:[ ](?:of|is|would[ ]be)|:)?(?:[ ]an?)? | \bscore: )[ ]+\Z""",
    re.I | re.X,
)
_AFTER_OPERATOR = re.compile(r"[=+*×/(-] ?\Z")
_ENDS_CLAUSE = re.compile(r"""[.,;!"']|$| [(-] ?[^\W\d]| because| since""")
_STARS = re.compile(r"[ -]stars?\b", re.I)
_COUNTS_THINGS = re.compile(r" (?!stars?|points?|because|since|for|as|but|overall)[a-z]")


def scale_values(choices: Sequence[str]) -> list[float]:
    """The choices as numbers, or [] unless all are such as "7" or "4 stars"."""
    matches = [match for choice in choices if (match := _VALUE.fullmatch(choice))]
    return [float(match[1]) for match in matches] if len(matches) == len(choices) else []


class RatingFinder:
    """Makes a finder skip the 10 of "7 out of 10" and of "on a scale of 1 to 10"."""

    def __init__(self, find: Finder, values: Sequence[float]) -> None:
        self._find, self._values = find, set(values)
        highest = max(values, default=0)
        # A sample of ratings may lack the best one.
        usual = next((top for top in _COMMON_SCALE_TOPS if top >= highest), None)
        self._maxima = {highest, usual} if highest > 2 and usual else set()

    def find(self, text: str) -> Iterator[Mention]:
        # Spaces take the place of what is skipped, so that every position holds.
        masked = list(_SCALE.sub(lambda scale: " " * len(scale[0]), text))
        ends, on_scale = {}, set()
        for match in _OUT_OF.finditer(text):
            is_rating = self._is_rating(text, match)
            if is_rating or not match["slash"]:
                masked[match.start("maximum") : match.end()] = " " * len(match["maximum"])
                ends[match.start()] = match.end()
            if is_rating:
                on_scale.add(match.start())
        for mention in self._find("".join(masked)):
            end = max(mention.end, ends.get(mention.start, 0))
            is_rating = mention.start in on_scale or _is_worded_as_rating(text, mention.start, end)
            yield mention._replace(end=end, is_rating=is_rating)

    def _is_rating(self, text: str, match: re.Match[str]) -> bool:
        if match["score"].isalpha() or match["top"].isalpha():
            return False
        score, top = float(match["score"]), float(match["top"].replace(",", ""))
        if not top or score > top:
            return False
        if not self._maxima:
            is_marked = not self._values and _is_decimal_mark(text, match)
            return top in _COMMON_SCALE_TOPS and (
                is_marked or _is_worded_as_rating(text, *match.span())
            )
        is_fraction = score / top in self._values and score not in self._values and score < top
        counts_things = _COUNTS_THINGS.match(text, match.end()) and not match["slash"]
        return top in self._maxima and not is_fraction and not counts_things


def _is_decimal_mark(text: str, match: re.Match[str]) -> bool:
    """Outside a sum, nobody writes a fraction as "7.3/10"."""
    start, end = match.span()
    in_sum = _AFTER_OPERATOR.search(text, max(0, start - 2), start)
    return "." in match["score"] and not in_sum and bool(_ENDS_CLAUSE.match(text, end))


def _is_worded_as_rating(text: str, start: int, end: int) -> bool:
    return bool(_STARS.match(text, end) or _RATES.search(text, max(0, start - 60), start))
