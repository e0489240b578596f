"""Multiple-choice answers, read as an upper-case letter."""

import re
from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from ..errors import InputError
from .labels import Vocabulary
from .negation import is_ordinary_word, weigh
from .reply import Mention

_LETTER = re.compile(
    r"""(?<![\w)])[(\[]([A-Za-z])[)\]]                                 # (b)
      | (?i:option|choice|letter)[ ]([A-Za-z])\b                       # option b
      | \A[-"'$*{ ]*+(?:([A-Za-z])(?=[)}"'$*<:]|[.,。](?!\w)|[ ][-–(]|$)(?!'\w)   # b) b. "b"
                     |([A-Z])(?=[ ](?![=+*/<>])))                      # B because
      | (?<=[ ])([A-Z])(?=\)|[.!。]?$|[ ]or[ ]|,?[ ](?:because|since))  # ... is B.""",
    re.X,
)
_BARE_LETTER = re.compile(r"\(?[A-Za-z][.)]?")
_NO_MORE_WORDS = re.compile(r"\W*+(?:$|because|since|is )|[,.:\"}] | [-(]")


class Options:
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
        self._vocabulary = Vocabulary(self.by_text)

    def find(self, text: str) -> Iterator[Mention]:
        """The options that a text asserts or denies."""
        named = [m for m in self._vocabulary.find(text) if _stands_out(text, m)]
        covered = {position for m in named for position in range(m.start, m.end)}
        letters = [
            match
            for match in _LETTER.finditer(text)
            if (start := match.start(match.lastindex or 0)) not in covered  # "Vitamin C"
            and not is_ordinary_word(text, start, start + 1)
        ]
        if not letters:
            yield from named
        for match in letters:
            letter = match[match.lastindex or 0].upper()
            if letter in self._letters and (mention := weigh(text, letter, *match.span())):
                yield mention


def _stands_out(text: str, mention: Mention) -> bool:
    """Reasoning uses the options' words in passing, so they must open or close a clause."""
    closes = _NO_MORE_WORDS.match(text[mention.end : mention.end + 12])
    in_sum = text.endswith(("= ", "+ ", "* ", "/ ", "- "), 3, mention.start)
    return mention.start <= len("the ") or (bool(closes) and not in_sum)
