"""From a model's raw reply to a clean answer."""

import re
from collections.abc import AsyncIterator, Iterator
from io import StringIO
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.output_parsers import BaseTransformOutputParser
from langchain_core.outputs import ChatGeneration, Generation

from ensprompt_chains.answers import AnswerKind, extract_answer
from ensprompt_chains.answers.finish_reasons import reply_text

_THINKING = "<think>"
# Each look reads a stream's whole text, so a long one is looked at less often than every chunk.
_GROWTH_BETWEEN_LOOKS = 1.005
_PREAMBLE = re.compile(r".*:\**|(sure|certainly|of course)[!.]", re.IGNORECASE)


class ParsedReply(NamedTuple):
    answer: str | None
    #: Whether the token limit ended the reply before its answer was complete.
    cut_off: bool


def _past_thinking(text: str) -> str:
    return text.partition("</think>")[2].lstrip() if text.lstrip().startswith(_THINKING) else text


class ReplyParser(BaseTransformOutputParser[Any]):
    """Cuts a reply at its first stop string and trims it; with `kind`, extracts the answer."""

    stop: tuple[str, ...] = ()
    cue: str = ""
    """A label such as `A:` to drop from the start of the reply."""
    skip_preamble: bool = False
    """Drop a first line such as "Here is the translation:" if more follows."""
    kind: AnswerKind | None = None
    choices: tuple[str, ...] | None = None

    def parse(self, text: str) -> str | None:
        answer = self._cut(text)
        return answer if self.kind is None else extract_answer(answer, self.kind, self.choices)

    def read(self, text: str, *, cut_off: bool = False) -> ParsedReply:
        """The one path from a reply's text to its answer, in an app and in the evaluator."""
        answer = self.parse(text)
        return ParsedReply(answer, cut_off and answer is None)

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> str | None:
        first = result[0]
        return self.parse(
            reply_text(first.message if isinstance(first, ChatGeneration) else first.text)
        )

    def _cut(self, text: str) -> str:
        text = _past_thinking(text)
        # A reply may open with a newline, so only stops with words in them can match there.
        for stop in self.stop:
            text = text.partition(stop)[0] if stop.strip() else text
        text = text.lstrip()
        first, _, rest = text.partition("\n")
        restates_input = first.startswith(self._labels) and self._past_cue(rest) != rest.lstrip()
        is_preamble = self.skip_preamble and _PREAMBLE.fullmatch(first.rstrip()) and rest.strip()
        text = self._past_cue(rest if restates_input or is_preamble else text)
        for stop in self.stop:
            text = text.partition(stop)[0]
        return text.rstrip()

    @property
    def _labels(self) -> tuple[str, ...]:
        return tuple(stop.strip() for stop in self.stop if stop.endswith(":"))

    def _past_cue(self, text: str) -> str:
        text = text.lstrip()
        return text.removeprefix(f"**{self.cue}**" if text.startswith("*") else self.cue).lstrip()

    def settled(self, text: str) -> str:
        """The part of the answer that no further text can change."""
        begun = (n for stop in self.stop for n in range(1, len(stop)) if text.endswith(stop[:n]))
        whole, text = text, text[: len(text) - max(begun, default=0)]
        start = _past_thinking(text).lstrip()
        dropped = (_THINKING, self.cue, f"**{self.cue}**", *self._labels)
        is_open = start.startswith(self._labels) or any(one.startswith(start) for one in dropped)
        if is_open or self.skip_preamble or self.kind:
            return ""
        # What may begin a stop may also end one, as in "###".
        return min(self._cut(text), self._cut(whole), key=len)

    def _transform(self, input: Iterator[str | BaseMessage]) -> Iterator[str | None]:
        stream = _Stream(self)
        for chunk in input:
            yield from stream.add(chunk)
        yield from stream.finish()

    async def _atransform(
        self, input: AsyncIterator[str | BaseMessage]
    ) -> AsyncIterator[str | None]:
        stream = _Stream(self)
        async for chunk in input:
            for piece in stream.add(chunk):
                yield piece
        for last in stream.finish():
            yield last

    @property
    def _type(self) -> str:
        return "few_shot_reply"


class _Stream:
    """Hands out an answer's pieces as soon as they are settled."""

    def __init__(self, parser: ReplyParser) -> None:
        self.parser = parser
        self.text = StringIO()
        #: The chunks before the first text, whose metadata says why there may be none.
        self.opening: Any = None
        self.is_blank = True
        self.sent = self.looked_at = 0

    def add(self, chunk: str | BaseMessage) -> Iterator[str]:
        self.text.write(added := chunk if isinstance(chunk, str) else str(chunk.text))
        if self.is_blank:
            self.opening = chunk if self.opening is None else self.opening + chunk
            self.is_blank = not added.strip()
        if self.text.tell() >= self.looked_at * _GROWTH_BETWEEN_LOOKS:
            self.looked_at = self.text.tell()
            if piece := self.parser.settled(self.text.getvalue())[self.sent :]:
                self.sent += len(piece)
                yield piece

    def finish(self) -> Iterator[str | None]:
        reply = (self.opening or "") if self.is_blank else self.text.getvalue()
        answer = self.parser.parse(reply_text(reply))
        if not self.sent:
            yield answer
        elif answer and answer[self.sent :]:
            yield answer[self.sent :]
