"""Strips a reply of markup and splits it into sentences."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

UNSPACED_SCRIPT = r"[\u0e00-\u0eff\u3040-\u9fff]"  # Thai, Lao, Japanese and Chinese.


class Sentence(NamedTuple):
    """A sentence, or the part of one that words such as "the answer is" point to."""

    text: str
    announced: bool = False
    conditional: bool = False
    #: A newline, or nothing if the text stops before the sentence is seen to end.
    ending: str = "\n"


_WRAPPED = re.compile(
    r"\\(?:text|math)(?:bf|it|rm)?\{([^{}]*+)\}|(?<![\w*)])\*(\w[^*\n]*+)(?<! )\*(?![\w*])"
)
_MARKUP = re.compile(
    r"\*\*|```\w*+$|`|\\[()\[\]!,]|\\(?=[$%_ ])|<<[^<>]*+>>|\b__?|(?<!_)__?\b", re.M
)
_SCRIPT_CHANGE = re.compile(
    rf"(?<={UNSPACED_SCRIPT})(?=[A-Za-z0-9])|(?<=[A-Za-z0-9])(?={UNSPACED_SCRIPT})"
)
_LOOK_ALIKES = str.maketrans(
    {"−": "-", "’": "'", "“": '"', "”": '"', "\xa0": " ", "\u202f": " ", "\r": ""}
    | {"¼": " 1/4", "½": " 1/2", "¾": " 3/4"}
    | {chr(code + 0xFEE0): chr(code) for code in range(ord("!"), ord("~"))}  # Full-width forms.
)

# "The answer is:" at the end of a line points to the next line.
_ANSWER_ON_NEXT_LINE = re.compile(r"(answer\b[^\n.]{0,80}?(?::|\bis|\bbe)|answer>?) *+\n\s*+", re.I)
_SENTENCE_END = re.compile(r"(?:(?<=[.!?])|(?<=[.!?][\"')])) ++(?=[\"(]?[A-Z])|\n|(?<=。)")
_CONDITION = re.compile(r"(?:however, |but |for example, )?(?:if|otherwise)\b", re.I)
_BEST = r"(?:correct|best|right|final|closest|appropriate|likely|logical|suitable|fitting)"
_ANNOUNCEMENT = re.compile(
    rf"""\\(?:boxed|fbox)\{{
      | (?: (?<!th(?:is|at)[ ])(?:\b|_)answer(?:[ ](?:choice|(?:to|for|among)[ ].{{1,200}}?))?
          | \b{_BEST}[ ](?:choice|option|label|category)
        )(?:,?[ ]\w+,?)??[ ](?:is|(?:would|should|must|will)[ ]be)\b:?
        (?![ ](?:correct|reasonable|clear)\W?$)
      | (?:\b|_)answer["']?[ ]?[:=] | ^[# ]*+(?:final[ ])?answer\b(?![ ]choices)
      | ^[# -]*+(?:label|category|classification|verdict):
      | ["'](?:label|category|choice|result)["']:
      | <answer> | ^\#{{4}}(?=[ ]\S++$) | ^(?-i:A): | 答案[是为:]:?""",
    re.I | re.X,
)


def strip_markup(text: str) -> str:
    """The text without Markdown emphasis, LaTeX wrappers or calculator notes."""
    # A word at a time, as normalizing is quadratic in a run of accents.
    text = re.sub(r"\S{1,200}", lambda word: unicodedata.normalize("NFC", word[0]), text)
    text = _MARKUP.sub("", _WRAPPED.sub(r"\1\2", text.translate(_LOOK_ALIKES)))
    return _SCRIPT_CHANGE.sub(" ", text).strip()


def split_sentences(text: str) -> Iterator[Sentence]:
    """Plain text in sentences, each split again wherever it announces an answer."""
    sentences = _SENTENCE_END.split(_ANSWER_ON_NEXT_LINE.sub(r"\1 ", text))
    for number, sentence in enumerate(sentences, start=1):
        conditional = bool(_CONDITION.match(sentence.strip()))
        parts = [part.strip() for part in _ANNOUNCEMENT.split(sentence.strip())]
        for i, part in enumerate(parts):
            is_last = number == len(sentences) and i == len(parts) - 1
            if part or i:
                yield Sentence(part, i > 0, conditional, "" if is_last else "\n")
