"""Calls a Runnable, sync or async, and records what came of it."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from functools import cache, cached_property, partial
from threading import Thread
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig

from ensprompt_chains import EnspromptError
from ensprompt_chains.answers.finish_reasons import (
    CutOffText,
    finish_reason,
    is_cut_off,
    reaches_the_cut,
    reply_text,
)
from ensprompt_chains.concurrency import call_sync_or_async, caller_loop, with_caller_loop
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.faults import fault_of, raise_if_fatal
from ensprompt_chains.models.secrets import secrets_of, without_secrets
from evaluators.store.keys import to_json
from evaluators.store.rows import Reply

# A placeholder key such as "not-needed" could be part of an honest reply.
_LIKE_A_KEY = re.compile(r"sk-\S+|\S{12,}")


class Outcome(NamedTuple):
    """What is stored of a call, and its output if that is an object, which JSON may not keep."""

    reply: Reply
    object: Any = None


class Caller:
    """Calls one part of a chain. A part that turns out to be async only gets an event loop."""

    def __init__(self, runnable: Model) -> None:
        self.runnable = runnable
        self._is_async_only = False

    def batch(self, inputs: Sequence[Any], handlers: Sequence[Any], **options: Any) -> list[Any]:
        """An output or an exception for each input, with a callback handler for each."""
        configs = [RunnableConfig(callbacks=[handler]) for handler in handlers]
        options["return_exceptions"] = True
        blocking = partial(self.runnable.batch, list(inputs), configs, **options)
        awaitable = partial(self.runnable.abatch, list(inputs), configs, **options)
        loop = caller_loop() or (_background_loop() if self._is_async_only else None)
        outputs = with_caller_loop(loop, lambda: call_sync_or_async(blocking, awaitable))
        if loop is None and any(map(_asks_for_async, outputs)):
            self._is_async_only = True
            return self.batch(inputs, handlers, **options)
        return outputs

    def ask(self, inputs: Sequence[Any], **options: Any) -> list[Outcome]:
        """Raises only what every further call would meet too."""
        meters = [_Meter() for _ in inputs]
        start = time.perf_counter()
        outputs = self.batch(inputs, meters, **options)
        seconds = (time.perf_counter() - start) / len(inputs)
        return list(map(partial(self._outcome, seconds=seconds), outputs, meters))

    def failure(self, error: Exception) -> Reply:
        raise_if_fatal(error, self.runnable)
        said = (
            str(error) if isinstance(error, EnspromptError) else f"{type(error).__name__}: {error}"
        )
        return Reply(None, without_secrets(said, self.runnable)[:500], fault_of(error))

    def _outcome(self, output: Any, meter: "_Meter", seconds: float) -> Outcome:
        tokens = {"input_tokens": meter.input_tokens, "output_tokens": meter.output_tokens}
        try:
            if isinstance(output, Exception):
                raise output
            reply = self._recorded(output, meter.cut_off_text)
        except Exception as error:
            return Outcome(self.failure(error)._replace(**tokens))  # type: ignore[arg-type]
        is_object = not isinstance(output, str | BaseMessage)
        return Outcome(reply._replace(**tokens, seconds=seconds), output if is_object else None)  # type: ignore[arg-type]

    def _recorded(self, output: Any, cut_off_text: str | None) -> Reply:
        if not isinstance(output, str | BaseMessage):
            value = self._without_keys(to_json(output))
            cut_off = cut_off_text is not None and (
                output is None or reaches_the_cut(json.loads(value), cut_off_text)
            )
            return Reply(value, value=value, cut_off=cut_off)
        text = reply_text(output)
        cut_off = is_cut_off(output) or (
            cut_off_text is not None and (not text.strip() or reaches_the_cut(text, cut_off_text))
        )
        reply = Reply(self._without_keys(str(text)), cut_off=cut_off)
        if isinstance(output, str):
            return reply
        known = {"id", "usage_metadata", *["content"] * isinstance(output.content, str)}
        rest = output.model_dump(exclude=known, exclude_defaults=True)
        calls = None if text.strip() else rest.get("tool_calls")
        return reply._replace(
            message=self._without_keys(to_json(rest)),
            value=self._without_keys(to_json(calls)) if calls else None,
        )

    def _without_keys(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, "***")
        return text

    @cached_property
    def _keys(self) -> list[str]:
        return [key for key in secrets_of(self.runnable) if _LIKE_A_KEY.fullmatch(key)]


def replay(reply: Reply, *, as_message: bool) -> str | BaseMessage:
    """A stored reply as the model returned it."""
    text = reply.text or ""
    if as_message or reply.message:
        return AIMessage(**{"content": text} | json.loads(reply.message or "{}"))
    return CutOffText(text) if reply.cut_off else text


def _asks_for_async(output: object) -> bool:
    is_refusal = isinstance(output, TypeError) and "synchronously" in str(output)
    return is_refusal or isinstance(output, NotImplementedError)


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """One for the whole process, since an async client keeps its connections on one loop."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop


class _Meter(BaseCallbackHandler):
    """Adds up the tokens of the model calls that one input leads to."""

    run_inline = True

    def __init__(self) -> None:
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        #: The last reply, if the token limit ended it.
        self.cut_off_text: str | None = None

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        generation = response.generations[0][0]
        usage: Any = generation.generation_info or {}
        metadata = usage
        if isinstance(generation, ChatGeneration):
            usage = getattr(generation.message, "usage_metadata", None) or usage
            metadata = generation.message.response_metadata
        self.cut_off_text = generation.text.strip() if finish_reason(metadata) == "length" else None
        if "input_tokens" in usage:
            is_paid = usage.get("total_cost") != 0  # A hit in LangChain's cache has old counts.
            self.input_tokens = (self.input_tokens or 0) + is_paid * usage["input_tokens"]
            self.output_tokens = (self.output_tokens or 0) + is_paid * usage.get("output_tokens", 0)
