"""Answers from a closed set of words: labels, and yes or no."""

import re
from collections.abc import Iterator, Mapping

from .negation import is_ordinary_word, weigh
from .reply import UNSPACED_SCRIPT, Mention, plain

_START = r"(?<!\w)(?<!\w')(?!(?<=\d[.,/:])\d|(?<=-)\d)"  # Not the 5 of 1.5 or -5.
_END = r"(?![\w+#]|'\w|(?<=\d)[.,/:]\d)"  # Not the C of C++.
_UNSPACED = re.compile(UNSPACED_SCRIPT)
_JOINER = re.compile(r"(?<=\w)[ _-](?=\w)")


class Vocabulary:
    """Finds spellings in any case, the longest first, and gives the value of each."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = {plain(spelling): value for spelling, value in values.items()}
        self._loose = {_loose(spelling): value for spelling, value in self._values.items()}
        spellings = sorted(filter(None, self._values), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, spellings)) or "(?!)", re.I)
        distinct = list(dict.fromkeys(values.values()))
        self._opposites = dict([distinct, distinct[::-1]]) if len(distinct) == 2 else {}

    def find(self, text: str) -> Iterator[Mention]:
        """The values that a text asserts or denies. To deny one of two is to assert the other."""
        for match in self._pattern.finditer(text):
            span = match.span()
            value = self._values.get(match[0]) or self._loose.get(_loose(match[0]))
            if not value or is_ordinary_word(text, *span):
                continue
            if mention := weigh(text, value, *span):
                yield mention
                if mention.denied and value in self._opposites:
                    yield Mention(self._opposites[value], mention.start, mention.end)


def _pattern(spelling: str) -> str:
    words = "[ _-]".join(map(re.escape, _JOINER.split(spelling)))
    start = "" if _UNSPACED.match(spelling[0]) else _START
    end = "" if _UNSPACED.match(spelling[-1]) else _END
    return start + words + end


def _loose(spelling: str) -> str:
    return _JOINER.sub(" ", spelling).casefold()


YES_NO = Vocabulary({"yes": "yes", "true": "yes", "no": "no", "false": "no"})
