"""The parts of a reply, whatever the kind of answer."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

UNSPACED_SCRIPT = r"[\u0e00-\u0eff\u3040-\u9fff]"  # Thai, Lao, Japanese and Chinese.


class Mention(NamedTuple):
    """A possible answer in canonical form, and where a passage spells it."""

    value: str
    start: int
    end: int
    denied: bool = False


class Passage(NamedTuple):
    """A sentence, or the part of one that words such as "the answer is" point to."""

    text: str
    announced: bool = False
    conditional: bool = False


Finder = Callable[[str], Iterator[Mention]]

_THINKING = re.compile(r"\A.*</think(?:ing)?>\s*|\A\s*+<think(?:ing)?>.*", re.S)
_NEXT_EXAMPLE = re.compile(
    r"""\n[ ]*+(?:Q(?:uestion)?(?:[ ]?\d+)?:|Human:
                 |Examples[ ]with[ ]\w+[ ][\w-]+:|Consider[ ]the[ ]following[ ]\w+\.)
      | \n\r?\n(?:Input|Statement|Problem|User):
      | (?<=[.!?])[ ]Q:""",
    re.X,
)
_PREAMBLE = re.compile(r".*:|(?:\w+[,!.] )?(?i:let's|let us|let me|to|we need) [^.\n]*\.")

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
_RUN_ON = re.compile(r"(answer\b[^\n.]{0,80}?(?::|\bis|\bbe)|answer>?) *+\n\s*+", re.I)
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


def own_part(reply: str) -> str:
    """The reply without its hidden reasoning or a next example that the model made up."""
    reply = _THINKING.sub("", reply)
    header = _NEXT_EXAMPLE.search(reply)
    # After "Let's see:", a header restates the question that was asked.
    if header and _PREAMBLE.fullmatch(reply[: header.start()].strip()):
        header = _NEXT_EXAMPLE.search(reply, header.end())
    return reply[: header.start() if header else None].strip()


def plain(text: str) -> str:
    """The text without Markdown emphasis, LaTeX wrappers or calculator notes."""
    # A word at a time, as normalizing is quadratic in a run of accents.
    text = re.sub(r"\S{1,200}", lambda word: unicodedata.normalize("NFC", word[0]), text)
    text = _MARKUP.sub("", _WRAPPED.sub(r"\1\2", text.translate(_LOOK_ALIKES)))
    return _SCRIPT_CHANGE.sub(" ", text).strip()


def passages(text: str) -> Iterator[Passage]:
    """Plain text in sentences, each split again wherever it announces an answer."""
    for sentence in _SENTENCE_END.split(_RUN_ON.sub(r"\1 ", text)):
        conditional = bool(_CONDITION.match(sentence.strip()))
        lead, *announced = _ANNOUNCEMENT.split(sentence.strip())
        if lead.strip():
            yield Passage(lead.strip(), False, conditional)
        for part in announced:
            yield Passage(part.strip(), True, conditional)
