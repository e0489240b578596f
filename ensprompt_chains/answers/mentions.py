"""Mentions of a possible answer, and whether they are negated or hedged."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

_WINDOW = 100  # How many characters before a mention can negate it.
_NOT = r"""(?:n't|\b(?:not(?![ ]only|[ ]just)|never|cannot|hardly
    |nicht(?![ ]nur)|kein(?:e[mnrs]?)?|pas|jamais|no[ ](?:es|está|parece)|nunca|não(?:[ ]é)?|non[ ]è
    |niet|geen|inte|ikke|nie(?:[ ]jest)?|не|tidak|bukan|không))"""
_NEGATING_PHRASE = r"\b(?:fails[ ]to|far[ ]from|anything[ ]but|no[ ](?:longer|means|way))"
_NEGATING_PREFIX = r"\bnon-|不是|不属于|[不非]"
_CONTRAST = r"\b(?:no|nothing|than|instead[ ]of)[ ]"
_HEDGING_PHRASE = r"""\b(?:neither|nor|whether|if|unless|although|doubt|unlikely|no[ ]way
    |(?:false|untrue|wrong|incorrect)[ ](?:that|to))\b"""
_ANY_CUE = re.compile(
    "|".join((_NOT, _NEGATING_PHRASE, _NEGATING_PREFIX, _CONTRAST, _HEDGING_PHRASE)), re.I | re.X
)
_FILLER = r"(?:an?|the|be|as|to|very|at|all|\w+ly|considered|seem|look|like|appear|sound|option)"
_NEGATION_BEFORE = re.compile(
    rf"""(?: (?: {_NOT}(?:[ ](?:think|believe|say|true)[ ](?:\w+[ ]){{0,3}}(?:is|\w+'s))?
               | {_NOT},[\w ]+, | {_NEGATING_PHRASE} )(?:[ ]{_FILLER})*[ ]["'*(]?
           | {_NEGATING_PREFIX} )\Z""",
    re.I | re.X,
)
_NEGATION_AFTER = re.compile(
    r"""["')]?(?:"?:[ ](?:no|false)\b(?![ ]\w)
        |[ ]is(?:[ ]incorrect|[ ]wrong|(?:n't|[ ]not)[ ](?:correct|right|the[ ]\w+))
        |的?では(?:ない|ありません)|的?じゃない|[ ](?:değil|नहीं|nicht\W*$))""",
    re.I | re.X,
)
_CLAUSE_BREAK = re.compile(r"[.,;:!?—]| - |\b(?:but|so|and|because|since|therefore|thus|then)\b")
_HEDGE = re.compile(rf"{_NOT}\b | {_CONTRAST}(?:\w+[ ])?\W?\Z | {_HEDGING_PHRASE}", re.I | re.X)
_QUESTIONED = re.compile(r"""["')]?(?:\?| (?:only )?when\b| only if\b)""")
_ORDINARY_WORD = re.compile(
    r"""(?:a|i|no|true|false)(?:-|[ ](?!(?:
        and|or|but|because|since|as|if|for|in|to|with|is|was|seems|would[ ]be|not
        |an?|the|i|it|he|she|we|you|they|there|this|that)\b))\w
      | no\.[ ]?\d""",
    re.I | re.X,
)


class Mention(NamedTuple):
    """A possible answer in canonical form, and where a sentence spells it."""

    value: str
    start: int
    end: int
    negated: bool = False
    #: Whether more text could make it another answer, as 1 may become 18.
    may_continue: bool = False
    is_rating: bool = False


Finder = Callable[[str], Iterator[Mention]]


def mention_at(text: str, value: str, start: int, end: int) -> Mention | None:
    """A mention, negated in "is not valid"; None in "whether it is valid", which says neither."""
    before = text[max(0, start - _WINDOW) : start] if _has_cue(text) else ""
    negation = _NEGATION_BEFORE.search(before)
    clause = _CLAUSE_BREAK.split(before[: negation.start() if negation else None])[-1]
    if _HEDGE.search(clause) or _QUESTIONED.match(text, end):
        return None
    return Mention(value, start, end, negated=bool(negation or _NEGATION_AFTER.match(text, end)))


@lru_cache(maxsize=1)
def _has_cue(sentence: str) -> bool:
    """Whether it has any negation or hedge. If not, its mentions skip the slower checks."""
    return bool(_ANY_CUE.search(sentence))


def follows_not(text: str, start: int) -> bool:
    """True for 20 in "18, not 20". Numbers and dates are negated only as directly as that."""
    return text.endswith(("not ", "not $", "n't ", "rather than ", "instead of "), 0, start)


def is_ordinary_word(text: str, start: int, end: int) -> bool:
    """True for the first word of "A frog", "I think", "no evidence" and "true story"."""
    match = _ORDINARY_WORD.match(text, start)
    return match is not None and match.end() > end
