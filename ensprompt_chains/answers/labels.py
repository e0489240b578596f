"""Finds answers from a closed set: labels, yes or no, and multiple-choice options."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from string import ascii_uppercase

from ..errors import InputError
from .mentions import Mention, is_ordinary_word, mention_at
from .sentences import UNSPACED_SCRIPT, strip_markup

_START = r"(?<!\w)(?<!\w')(?!(?<=\d[.,/:])\d|(?<=-)\d)"  # Not the 5 of 1.5 or -5.
_END = r"(?![\w+#]|'\w|(?<=\d)[.,/:]\d)"  # Not the C of C++.
_UNSPACED = re.compile(UNSPACED_SCRIPT)
_JOINER = re.compile(r"(?<=\w)[ _-](?=\w)")
_LETTER = re.compile(
    r"""(?<![\w)])[(\[]([A-Za-z])[)\]]                                 # (b)
      | (?i:option|choice|letter)[ ]([A-Za-z])\b                       # option b
      | \A[-"'$*{ ]*+(?:([A-Za-z])(?=[)}"'$*<:]|[.,。](?!\w)|[ ][-–(]|$)(?!'\w)   # b) b. "b"
                     |([A-Z])(?=[ ](?![=+*/<>])))                      # B because
      | (?<![^ ,/])([A-Z])(?=(?:,[ ]?|,?[ ](?:and|or)[ ]|/)[A-HJ-Z]\b)    # ... B, C and D
      | (?<=\b[A-Z][,/])([A-Z])\b
      | (?<=[ ])([A-Z])(?=\)|[.!。]?$|[ ]or[ ]|,?[ ](?:because|since))  # ... is B.""",
    re.X,
)
_BARE_LETTER = re.compile(r"\(?[A-Za-z][.)]?")
_NO_MORE_WORDS = re.compile(r"\W*+(?:$|because|since|is )|[,.:\"}] | [-(]")


class LabelFinder:
    """Finds spellings in any case, the longest first, and gives the value of each."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = {strip_markup(spelling): value for spelling, value in values.items()}
        self._loose = {loose_spelling(spelling): value for spelling, value in self._values.items()}
        spellings = sorted(filter(None, self._values), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, spellings)) or "(?!)", re.I)
        ordered = sorted(self._loose)
        self._prefixes = {one for one, later in pairwise(ordered) if later.startswith(one)}
        distinct = list(dict.fromkeys(values.values()))
        self._opposites = dict([distinct, distinct[::-1]]) if len(distinct) == 2 else {}

    def find(self, text: str) -> Iterator[Mention]:
        """The values that a text asserts or denies. To deny one of two is to assert the other."""
        for match in self._pattern.finditer(text):
            span = match.span()
            value = self._values.get(match[0]) or self._loose.get(loose_spelling(match[0]))
            if not value or is_ordinary_word(text, *span):
                continue
            if mention := mention_at(text, value, *span):
                yield mention._replace(may_continue=loose_spelling(match[0]) in self._prefixes)
                if mention.negated and value in self._opposites:
                    yield Mention(self._opposites[value], mention.start, mention.end)


def _pattern(spelling: str) -> str:
    words = "[ _-]".join(map(re.escape, _JOINER.split(spelling)))
    start = "" if _UNSPACED.match(spelling[0]) else _START
    end = "" if _UNSPACED.match(spelling[-1]) else _END
    return start + words + end


def loose_spelling(spelling: str) -> str:
    """The same for all the ways to write one label, such as `Card_lost` and `card lost`."""
    return _JOINER.sub(" ", spelling).casefold()


class OptionFinder:
    """Finds the options of one question, named by letter or else by their text."""

    def __init__(self, options: Sequence[str]) -> None:
        if len(options) > len(ascii_uppercase):
            raise InputError(
                f"{len(options)} choices are more than the letters A to Z can name. "
                'Use kind="label".'
            )
        self._letters = ascii_uppercase[: len(options) or None]
        self.by_text = {
            option: self._letters[options.index(option)]
            for option in options
            if not _BARE_LETTER.fullmatch(option)
        }
        self._texts = LabelFinder(self.by_text)

    def find(self, text: str) -> Iterator[Mention]:
        """The options that a text asserts or denies."""
        spelled = list(self._texts.find(text))
        named = [m for m in spelled if _is_at_clause_edge(text, m)]
        covered = {position for m in named for position in range(m.start, m.end)}
        letters = [
            match
            for match in _LETTER.finditer(text)
            if (start := match.start(match.lastindex or 0)) not in covered  # "Vitamin C"
            and not is_ordinary_word(text, start, start + 1)
        ]
        if not letters:
            yield from named
        starting_at = {m.start: m for m in spelled}
        for match in letters:
            letter = match[match.lastindex or 0].upper()
            if letter in self._letters and (mention := mention_at(text, letter, *match.span())):
                # In "(b) library" the option's text belongs to its letter.
                option = starting_at.get(match.end() + 1) or starting_at.get(match.end() + 2)
                end = option.end if option and option.value == letter else mention.end
                yield mention._replace(end=end, may_continue=match[0] in ("a", "I"))


def _is_at_clause_edge(text: str, mention: Mention) -> bool:
    """Reasoning uses the options' words in passing, so they must open or close a clause."""
    closes = _NO_MORE_WORDS.match(text[mention.end : mention.end + 12])
    in_sum = text.endswith(("= ", "+ ", "* ", "/ ", "- "), 3, mention.start)
    return mention.start <= len("the ") or (bool(closes) and not in_sum)
