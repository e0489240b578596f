"""Removes what surrounds an answer: thinking, an echo, a preamble, a fence, a made-up example."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from textwrap import dedent
from typing import NamedTuple

from .repeats import cue_lines, first_answer_end

_TAG_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
_FINAL_CHANNEL = tuple(
    f"<|channel|>final{form}<|message|>" for form in ("", " <|constrain|>json", "<|constrain|>json")
)
# How each family of models opens and closes its thinking.
_TAGS = {
    **{f"<{name}>": (f"</{name}>",) for name in _TAG_NAMES},
    "[THINK]": ("[/THINK]",),  # Mistral
    "◁think▷": ("◁/think▷",),  # Kimi
    "<|channel>thought": ("<channel|>",),  # Gemma
    "<unused94>": ("<unused95>",),  # MedGemma
    "<|START_THINKING|>": ("<|END_THINKING|>",),  # Cohere
    "<|begin_of_thought|>": ("<|end_of_thought|>",),  # OpenThinker
    "<|inner_prefix|>": ("<|inner_suffix|>",),  # Apertus
    # gpt-oss, with and without its special tokens.
    **dict.fromkeys(("<|channel|>analysis", "<|start|>assistant"), _FINAL_CHANNEL),
    **dict.fromkeys(("analysisWe ", "analysisThe ", "analysisUser "), ("assistantfinal",)),
}
# A reply may also use these as ordinary words. In a finished one they count only if closed.
_PHRASES = {
    **dict.fromkeys(  # Granite
        ("Here is my thought process:", "Here's my thought process:"),
        ("Here is my response:", "Here's my response:"),
    ),
    "Here are my reasoning steps:": ("[BEGIN FINAL RESPONSE]",),  # Apriel
    "analysis": ("assistantfinal",),
}
_THINKING = _TAGS | _PHRASES
_CLOSING_TAGS = {tag for tags in _TAGS.values() for tag in tags} | {"[BEGIN FINAL RESPONSE]"}
# What some families put around the answer that follows their thinking.
_WRAPPERS = {
    "<response>": "</response>",
    "<answer>": "</answer>",
    "<|START_RESPONSE|>": "<|END_RESPONSE|>",
    "<|begin_of_solution|>": "<|end_of_solution|>",
}
_END_TAGS = ("<|end|>", "<|return|>", "[END FINAL RESPONSE]")
_ALL_TAGS = (*_TAGS, *_CLOSING_TAGS, *_WRAPPERS, *_WRAPPERS.values(), *_END_TAGS)
_FENCES = ("```", "~~~")


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, texts))


# Without its special tokens, gpt-oss writes "analysisWe need". That is not "analysis of costs".
_OPENING = re.compile(rf'\s*+(?:\w++: *+)?(?!analysis(?![A-Z"]))({_any_of(_THINKING)})')
_LATER_OPENING = re.compile(rf"(?:\n|\. |! )({_any_of(_TAGS)})")
_CLOSING = {opening: re.compile(_any_of(closings)) for opening, closings in _THINKING.items()}
_TAG = re.compile(_any_of([*_TAGS, *_CLOSING_TAGS]))
_OPEN_QUOTE = re.compile(r"(?<![^\s(\[=,])[\"'`]\Z")
_CODE_BLOCK = re.compile(
    r"""^(?:(?P<lead_in>[^\n`]*:)[ ])?[ ]*+(?P<fence>`{3,}+|~{3,}+(?=\w*+\r?\n))
        (?:[ ]?[\w+#.-]*+[ \r]*+(?:\n|\Z))?
        (?P<code>.*?)(?:(?P<closed>(?P=fence))[ \r]*+$|\Z)""",
    re.M | re.S | re.X,
)
_NEXT_EXAMPLE = re.compile(
    r"""\n[ ]*+(?:Q(?:uestion)?(?:[ ]?\d+)?:|Human:
                 |Examples[ ]with[ ]\w+[ ][\w-]+:|Consider[ ]the[ ]following[ ]\w+\.)
      | \n\r?\n(?:Input|Statement|Problem|User):
      | (?<=[.!?])[ ]Q:""",
    re.X,
)
# The evaluator's default instructions, whole or from their verb on.
_INSTRUCTION_ECHO = re.compile(
    r"""^[ ]*+(?:Instruction:[ ])?
        (?:Read[ ]the[ ]input[ ]and[ ](?:answer|give[ ]your[ ]answer)|[Aa]nswer[ ]with[ ]one[ ]of:)
        .*?(?:\.[ ]|$)""",
    re.M | re.X,
)
_LEAD_IN = re.compile(r".*:|(?:\w+[,!.] )?(?i:let's|let us|let me|to|we need) [^.\n]*\.")
_PREAMBLE = re.compile(r".*:\**|(sure|certainly|of course)[!.]", re.I)


class Reply(NamedTuple):
    text: str
    #: Whether the token limit ended this text. If so, it keeps its final white space.
    cut_off: bool = False

    def before(self, stop: str) -> "Reply":
        text, found, _ = self.text.partition(stop)
        return Reply(text) if found else self

    def strip(self) -> "Reply":
        return Reply(self.text.lstrip() if self.cut_off else self.text.strip(), self.cut_off)


class CodeBlock(NamedTuple):
    before: str
    code: Reply
    after: str


def answer_start(text: str) -> int | None:
    """Where the text after the thinking starts: 0 if there is none, None while it is open."""
    start = 0
    while opening := _OPENING.match(text, start):
        if not (closing := _CLOSING[opening[1]].search(text, opening.end())):
            return start if start and opening[1] in _PHRASES else None
        start = closing.end()
    # A chat template may hold the opening tag, so that the reply has only the closing one.
    tag = None if start else _TAG.search(text)
    if not tag or tag[0] not in _CLOSING_TAGS:
        return start
    is_quoted = _OPEN_QUOTE.search(text, max(0, tag.start() - 1), tag.start())
    return 0 if is_quoted else tag.end()


def is_all_thinking(text: str, *, cut_off: bool) -> bool:
    """Whether a reply that has ended never got past its thinking."""
    opening = _OPENING.match(text)
    return bool(opening and (cut_off or opening[1] in _TAGS) and answer_start(text) is None)


def strip_thinking(reply: Reply) -> Reply:
    if is_all_thinking(reply.text, cut_off=reply.cut_off):
        return Reply("", cut_off=True)
    if start := answer_start(reply.text):
        reply = _unwrap(Reply(reply.text[start:].lstrip(), reply.cut_off))
    text, kept, start = reply.text, [], 0
    while opening := _LATER_OPENING.search(text, start):
        kept.append(text[start : opening.start(1)])
        closing = _CLOSING[opening[1]].search(text, opening.end())
        start = closing.end() if closing else len(text)
    return Reply("".join(kept) + text[start:], reply.cut_off)


def _unwrap(reply: Reply) -> Reply:
    for opening, closing in _WRAPPERS.items():
        if reply.text.startswith(opening):
            inside, closed, after = reply.text.removeprefix(opening).lstrip().partition(closing)
            reply = Reply(inside + after, reply.cut_off and not closed)
    for tag in _END_TAGS:
        reply = reply.before(tag)
    return reply


def first_code_block(reply: Reply) -> CodeBlock | None:
    """The first fenced block. A stop string or the token limit may have left it open."""
    if not (block := _CODE_BLOCK.search(reply.text)):
        return None
    code = Reply(dedent(block["code"]).strip(), reply.cut_off and not block["closed"])
    return CodeBlock(reply.text[: block.start("fence")].strip(), code, reply.text[block.end() :])


def clean_reply(reply: Reply) -> Reply:
    """Cleans a reply to an unknown prompt, by the usual headers of a next example."""
    text, cut_off = strip_thinking(reply)
    header = _NEXT_EXAMPLE.search(text)
    # After "Let's see:", a header restates the question that was asked.
    if header and _LEAD_IN.fullmatch(text[: header.start()].strip()):
        header = _NEXT_EXAMPLE.search(text, header.end())
    text = _INSTRUCTION_ECHO.sub("", text[: header.start() if header else None])
    return Reply(text, cut_off and not header).strip()


@dataclass(frozen=True)
class Cleaner:
    """Cleans replies to a known prompt. `ReplyParser` describes the fields."""

    stop: tuple[str, ...]
    cue: str
    skip_preamble: bool
    answer_sentences: int | None

    def clean(self, reply: Reply) -> Reply:
        reply = self._from_answer_on(reply)
        block = first_code_block(reply) if reply.text.startswith(_FENCES) else None
        if block and not self._before_stops(Reply(block.after)).text:
            return block.code
        return self._before_stops(reply)

    def stable_prefix(self, text: str) -> str:
        """The part of an unfinished reply's cleaned text that more text cannot change."""
        certain = Reply(self._without_partial_mark(text), cut_off=True)
        start = strip_thinking(certain).text.lstrip()
        answer = self._from_answer_on(certain).text
        may_be_dropped = (
            self.skip_preamble
            or start.startswith(self._input_labels)
            or any(
                one.startswith(start) for one in (self.cue, f"**{self.cue}**", *self._input_labels)
            )
            or any(one.startswith(answer) for one in (*_THINKING, *_FENCES))
            or answer.startswith(_FENCES)  # The fence stays if prose follows it.
        )
        if may_be_dropped:
            return ""
        # What may begin a stop may also end one, as in "###".
        cleaned = (
            self._without_partial_mark(self.clean(certain).text),
            self.clean(Reply(text)).text,
        )
        return min((self._before_cue_line(one).rstrip() for one in cleaned), key=len)

    @property
    def _cue_lines(self) -> tuple[str, ...]:
        return () if self.answer_sentences is None else cue_lines(self.cue)

    def _before_cue_line(self, text: str) -> str:
        """Only the rest of the reply tells whether such a line holds a second answer."""
        for line in self._cue_lines:
            text = text.partition(line)[0]
        return text

    @cached_property
    def _partial_marks(self) -> tuple[str, ...]:
        marks = (*self.stop, *self._cue_lines, *_ALL_TAGS)
        starts = {mark[:n] for mark in marks for n in range(1, len(mark))}
        return tuple(sorted(starts, key=len, reverse=True))

    def _without_partial_mark(self, text: str) -> str:
        return text.removesuffix(next(filter(text.endswith, self._partial_marks), ""))

    def _from_answer_on(self, reply: Reply) -> Reply:
        reply = strip_thinking(reply)
        # A reply may open with a newline, so only stops with words in them can match there.
        for stop in self.stop:
            reply = reply.before(stop) if stop.strip() else reply
        text = reply.text.lstrip()
        first, _, rest = text.partition("\n")
        is_echo = first.startswith(self._input_labels) and self._strip_cue(rest) != rest.lstrip()
        is_preamble = self.skip_preamble and _PREAMBLE.fullmatch(first.rstrip()) and rest.strip()
        text, cut_off = rest if is_echo or is_preamble else text, reply.cut_off
        if self.answer_sentences is not None and (
            end := first_answer_end(text, self.cue, self.answer_sentences)
        ):
            text, cut_off = text[:end], False
        return Reply(self._strip_cue(text), cut_off)

    def _before_stops(self, reply: Reply) -> Reply:
        for stop in self.stop:
            reply = reply.before(stop)
        return reply.strip()

    @property
    def _input_labels(self) -> tuple[str, ...]:
        return tuple(stop.strip() for stop in self.stop if stop.endswith(":"))

    def _strip_cue(self, text: str) -> str:
        text = text.lstrip()
        return text.removeprefix(f"**{self.cue}**" if text.startswith("*") else self.cue).lstrip()
