"""The models of OpenAI, Azure and the servers that speak their API."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from langchain_openai.chat_models.base import BaseChatOpenAI
from pydantic import Field, PositiveInt, SecretStr

from ensprompt_chains.concurrency import Configs, with_max_concurrency
from ensprompt_chains.errors import ModelError
from ensprompt_chains.models.client_errors import diagnose
from ensprompt_chains.models.faults import explain
from ensprompt_chains.models.openai.clients import client_of, host_of
from ensprompt_chains.models.openai.reasoning import is_reasoning_model
from ensprompt_chains.models.secrets import is_secret


class _Hosted(BaseChatOpenAI):
    """Bounded batches, and errors that explain themselves and hold no key."""

    max_concurrency: PositiveInt = 8
    """How many calls a batch has in flight, unless its config says otherwise."""
    login: SecretStr | None = Field(None, exclude=True)
    """The `user:password` that came with the base URL."""

    def batch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        configs = with_max_concurrency(config, len(inputs), self.max_concurrency)
        return super().batch(inputs, configs, **kwargs)

    async def abatch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        configs = with_max_concurrency(config, len(inputs), self.max_concurrency)
        return await super().abatch(inputs, configs, **kwargs)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for name, value in super().__repr_args__():
            yield name, "***" if value and is_secret(name) else value

    def _get_request_payload(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(*args, **kwargs)
        knows_it = host_of(self).endswith("api.openai.com") or is_reasoning_model(self)
        if "max_completion_tokens" in payload and not knows_it:
            # Many compatible servers know only the older name, and ignore the newer one.
            payload["max_tokens"] = payload.pop("max_completion_tokens")
        return payload

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if diagnose(error) is None:
                raise
            raise explain_call(error, self) from None  # The original may quote the key.

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        with self._explained():
            return super()._generate(*args, **kwargs)

    async def _agenerate(self, *args: Any, **kwargs: Any) -> ChatResult:
        with self._explained():
            return await super()._agenerate(*args, **kwargs)

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        with self._explained():
            yield from super()._stream(*args, **kwargs)

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        with self._explained():
            async for chunk in super()._astream(*args, **kwargs):
                yield chunk


class HostedModel(_Hosted, ChatOpenAI):
    """What `openai:NAME` loads."""


class AzureModel(_Hosted, AzureChatOpenAI):
    """What `azure_openai:NAME` loads."""


def explain_call(error: Exception, model: Any) -> ModelError:
    host = client_of(model).base_url.netloc.decode()
    return explain(error, model, host=host, name=model.model_name)
