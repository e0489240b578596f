"""The last step of a chain: from a model's output to its answer."""

from collections.abc import AsyncIterator, Iterator
from io import StringIO
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, BaseMessageChunk
from langchain_core.output_parsers import BaseTransformOutputParser
from langchain_core.outputs import ChatGeneration, Generation
from langchain_core.runnables import RunnableConfig, run_in_executor

from .cleaning import Cleaner, Reply, answer_start, strip_thinking
from .finish_reasons import CutOffText, finish_reason, is_cut_off, reply_text
from .kinds import ANSWER_KINDS, AnswerKind, ParsedReply, parse_reply

# Cleaning reads a stream's whole text, so it is redone only once the text has grown this much.
_MIN_GROWTH = 1.005


class ReplyParser(BaseTransformOutputParser[Any]):
    """Cleans a reply; with `kind`, extracts its answer. Passes on what is not text or a message."""

    stop: tuple[str, ...] = ()
    cue: str = ""
    """A label such as `A:` to drop from the start of the reply."""
    answer_sentences: int | None = None
    """How many sentences an answer has. If known, a further answer after the cue is dropped."""
    skip_preamble: bool = False
    """Drop a first line such as "Here is the translation:" if more follows."""
    kind: AnswerKind | None = None
    choices: tuple[str, ...] | None = None
    field: str = ""
    """The field that holds the answer, if the reply has several. By default, the cue names it."""

    @property
    def streams_text(self) -> bool:
        """Whether a stream's answer can be passed on in pieces."""
        return not self.kind

    @property
    def cleaner(self) -> Cleaner:
        is_list = self.kind in ("label_set", "tool_calls")  # Each item may have the cue.
        sentences = None if is_list else self.answer_sentences
        return Cleaner(self.stop, self.cue, self.skip_preamble, sentences)

    def read(self, text: str, *, cut_off: bool = False) -> ParsedReply:
        """The one path from a reply's text to its answer, in an app and in the evaluator."""
        reply = Reply(text, cut_off or is_cut_off(text))
        reply = self.cleaner.clean(reply)
        if self.kind:
            return parse_reply(reply, self.kind, self.choices or (), self.field or self.cue)
        answer = reply.text.rstrip()
        return ParsedReply(None if reply.cut_off and not answer else answer, reply.cut_off)

    def parse(self, text: str) -> str | None:
        return _marked(self.read(text))

    def parse_output(self, output: Any, *, cut_off: bool = False) -> Any:
        """The answer in whatever a model returned. `cut_off` adds to what the output says."""
        if not isinstance(output, str | BaseMessage):
            return output
        calls = output.tool_calls if isinstance(output, AIMessage) else []
        wants_calls = self.kind == "tool_calls"
        if calls and (wants_calls or not strip_thinking(Reply(_text_of(output))).text.strip()):
            return calls
        answer = _marked(self.read(reply_text(output), cut_off=cut_off or is_cut_off(output)))
        return ANSWER_KINDS[self.kind or "text"].value(answer)

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> Any:
        first = result[0]
        return self.parse_output(
            first.message if isinstance(first, ChatGeneration) else first.text,
            cut_off=finish_reason(first.generation_info or {}) == "length",
        )

    # The stock methods wrap their input in a Generation, which holds only plain text.
    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._call_with_config(self.parse_output, input, config, run_type="parser")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def parse(output: Any) -> Any:
            return await run_in_executor(None, self.parse_output, output)

        return await self._acall_with_config(parse, input, config, run_type="parser")

    def _transform(self, input: Iterator[Any]) -> Iterator[Any]:
        stream = _Stream(self)
        for chunk in input:
            yield from stream.add(chunk)
        yield from stream.finish()

    async def _atransform(self, input: AsyncIterator[Any]) -> AsyncIterator[Any]:
        stream = _Stream(self)
        async for chunk in input:
            for piece in stream.add(chunk):
                yield piece
        for last in stream.finish():
            yield last

    @property
    def _type(self) -> str:
        return "few_shot_reply"


def _marked(parsed: ParsedReply) -> str | None:
    return CutOffText(parsed.answer) if parsed.cut_off and parsed.answer else parsed.answer


def _text_of(reply: str | BaseMessage) -> str:
    return reply if isinstance(reply, str) else str(reply.text)


class _Stream:
    """Emits each piece of an answer as soon as later chunks cannot change it."""

    def __init__(self, parser: ReplyParser) -> None:
        self.parser = parser
        self.cleaner = parser.cleaner
        self.chunks: list[Any] = []
        self.text = StringIO()
        self.start = self.sent = self.cleaned_at = 0

    def add(self, chunk: Any) -> Iterator[Any]:
        if not isinstance(chunk, str | BaseMessage):
            yield chunk
            return
        self.chunks.append(chunk)
        self.text.write(_text_of(chunk))
        if is_cut_off(chunk):  # It is the last, and `finish` marks what is left.
            return
        if self.parser.streams_text and self.text.tell() >= self.cleaned_at * _MIN_GROWTH:
            self.cleaned_at = self.text.tell()
            yield from self._unsent(self.cleaner.stable_prefix(self.text.getvalue()))

    def finish(self) -> Iterator[Any]:
        if not self.chunks:
            return
        # Asked of each chunk, as joining them can lose the finish reason.
        cut_off = any(map(is_cut_off, self.chunks))
        reply, *rest = self.chunks
        if rest and isinstance(reply, BaseMessageChunk):
            reply += rest
        elif rest:
            reply = (CutOffText if cut_off else str)(self.text.getvalue())
        answer = self.parser.parse_output(reply, cut_off=cut_off)
        yield from self._unsent(answer) if self.sent and isinstance(answer, str) else [answer]

    def _unsent(self, answer: str) -> Iterator[str]:
        # A closing tag with no opening one reveals that the text so far was thinking: start again.
        if (start := answer_start(self.text.getvalue()) or 0) != self.start:
            self.start, self.sent = start, 0
        piece = answer[self.sent :]
        self.sent += len(piece)
        if is_cut_off(answer):
            yield CutOffText(piece)  # Even if empty, as nothing else would tell of the cut.
        elif piece:
            yield piece
