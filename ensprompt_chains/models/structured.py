"""Asks a provider for structured output, and goes on without it if the server refuses."""

import json
import logging
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Self

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import RunnableBindingBase
from xxhash import xxh3_64_hexdigest

from ensprompt_chains.answers.schema_parser import CutOffObjectError
from ensprompt_chains.answers.schemas import JsonSchema
from ensprompt_chains.concurrency import Configs, with_max_concurrency
from ensprompt_chains.models.backend import unwrap
from ensprompt_chains.models.client_errors import server_message
from ensprompt_chains.models.faults import fault_of

_ABOUT_THE_SCHEMA = re.compile(
    r"response.?(format|mime)|output.?(config|format)|text\.format|schema|grammar|json.mode|"
    r"structured.output",
    re.I,
)
# Ollama refuses a schema with a 500, as if it had failed.
_REFUSED_AS_A_FAULT = re.compile("invalid JSON schema in format")


class SchemaRequest(RunnableBindingBase[Any, Any]):
    """A model bound to the options that ask for a schema, until its server refuses them."""

    is_refused: bool = False

    @classmethod
    def of(cls, model: Runnable[Any, Any], schema: JsonSchema, options: dict[str, Any]) -> Self:
        # A model writes fields in the schema's order, which a cache key of sorted options loses.
        digest = xxh3_64_hexdigest(json.dumps(schema).encode())
        return cls(bound=model, kwargs=options, config={"configurable": {"schema": digest}})

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if not self.is_refused:
            with self._unless_refused():
                return super().invoke(input, config, **kwargs)
        return self._note_refusal(self.bound.invoke(input, config, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if not self.is_refused:
            with self._unless_refused():
                return await super().ainvoke(input, config, **kwargs)
        return self._note_refusal(await self.bound.ainvoke(input, config, **kwargs))

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        """One chunk, as nothing can be validated before the reply is whole."""
        yield self.invoke(input, config, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        yield await self.ainvoke(input, config, **kwargs)

    def batch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        return Runnable.batch(self, inputs, self._bounded(config, len(inputs)), **kwargs)

    async def abatch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        return await Runnable.abatch(self, inputs, self._bounded(config, len(inputs)), **kwargs)

    # The base class hands these to the bound model. Runnable's go through the methods above.
    transform = Runnable.transform
    atransform = Runnable.atransform
    batch_as_completed = Runnable.batch_as_completed
    abatch_as_completed = Runnable.abatch_as_completed

    def _bounded(self, config: Configs, count: int) -> list[RunnableConfig]:
        own = getattr(unwrap(self.bound)[0], "max_concurrency", None)
        return with_max_concurrency(config, count, own)

    @contextmanager
    def _unless_refused(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            fault = fault_of(error)
            if fault == "cut_off":  # OpenAI's client raises in place of returning the text.
                raise CutOffObjectError from None
            refusal = {"rejected": _ABOUT_THE_SCHEMA, "service": _REFUSED_AS_A_FAULT}.get(fault)
            if not (refusal and refusal.search(server_message(error))):
                raise

    def _note_refusal(self, reply: Any) -> Any:
        """Only a reply without the schema shows that the schema was the cause."""
        if not self.is_refused:
            self.is_refused = True
            logging.getLogger(__name__).warning(
                "The server refused the schema. Replies are now asked for without it, and "
                "validated here."
            )
        return reply
