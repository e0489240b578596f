"""OpenAI and the servers that speak its API."""

import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

import openai
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, get_config_list
from langchain_openai import ChatOpenAI
from pydantic import Field, PositiveInt, SecretStr, ValidationError

from ensprompt_chains.errors import InputError, ModelUnavailableError, explain_invalid
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS
from ensprompt_chains.models.openai.faults import (
    amark_for_retry,
    explain,
    mark_for_retry,
)
from ensprompt_chains.models.secrets import is_secret

Configs = RunnableConfig | list[RunnableConfig] | None

_SECONDS_TO_CONNECT = 10
_TOKENS_TO_THINK = 8192


class HostedModel(ChatOpenAI):
    """A `ChatOpenAI` with bounded batches, and errors that explain themselves and hold no key."""

    max_concurrency: PositiveInt = 8
    """How many calls a batch has in flight, unless its config says otherwise."""
    login: SecretStr | None = Field(None, exclude=True)
    """The `user:password` that came with the base URL."""

    @property
    def is_reasoning_model(self) -> bool:
        """Whether it is one of OpenAI's that can think before it replies."""
        is_listed = (self.profile or {}).get("reasoning_output")
        return bool(is_listed or re.match(r"(?!.*chat)(o\d|gpt-[5-9])([-.]|$)", self.model_name))

    @property
    def thinks(self) -> bool:
        """Whether it will think, with these settings."""
        profile: dict[str, Any] = dict(self.profile or {})
        can_skip = "none" in profile.get("reasoning_effort_levels", ())
        usual = profile.get("reasoning_effort_default") or ("none" if can_skip else "medium")
        effort = self.reasoning_effort or (self.reasoning or {}).get("effort") or usual
        return self.is_reasoning_model and effort != "none"

    def batch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        return super().batch(inputs, self._bounded(config, len(inputs)), **kwargs)

    async def abatch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        return await super().abatch(inputs, self._bounded(config, len(inputs)), **kwargs)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for name, value in super().__repr_args__():
            yield name, "***" if value and is_secret(name) else value

    def _bounded(self, config: Configs, count: int) -> list[RunnableConfig]:
        return [
            {**one, "max_concurrency": one.get("max_concurrency") or self.max_concurrency}
            for one in get_config_list(config, count)
        ]

    def _get_request_payload(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(*args, **kwargs)
        knows_it = _is_openai(str(self.root_client.base_url)) or self.is_reasoning_model
        if "max_completion_tokens" in payload and not knows_it:
            # Many compatible servers know only the older name, and ignore the newer one.
            payload["max_tokens"] = payload.pop("max_completion_tokens")
        return payload

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except openai.APIError as error:
            raise explain(error, self) from None  # The original may quote the key.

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


def load_hosted(
    name: str,
    *,
    max_tokens: int | None,
    base_url: str | None = None,
    api_key: str | SecretStr | None = None,
    timeout: float = 120,
    max_retries: int = 8,
    **options: Any,
) -> HostedModel:
    """The OpenAI client's own retries are the only layer; they honour Retry-After."""
    base_url = base_url or os.environ.get("OPENAI_API_BASE") or os.environ.get("OPENAI_BASE_URL")
    base_url, login = _split_login(base_url) if base_url else (None, None)
    api_key = api_key or os.environ.get("OPENAI_API_KEY") or ("unused" if base_url else None)
    if api_key is None:
        raise ModelUnavailableError(
            "No API key. Set OPENAI_API_KEY, or give the base URL of a server that needs none."
        )
    fields = HostedModel.model_fields
    for option in options.keys() - fields.keys() - {one.alias for one in fields.values()}:
        # ChatOpenAI would take it, and then fail on every call.
        raise InputError(
            f"Unknown option {option!r}. Use one of ChatOpenAI's, or put a server's own options "
            "in `extra_body`."
        )
    # ChatOpenAI refuses a proxy beside our own clients.
    proxy = options.pop("openai_proxy", None) or os.environ.get("OPENAI_PROXY") or None
    client: dict[str, Any] = {"auth": login} | ({"proxy": proxy} if proxy else {})
    settings: dict[str, Any] = {
        "temperature": 0,
        "login": login and ":".join(login),
        "openai_proxy": None,
        "http_client": openai.DefaultHttpxClient(
            **client, event_hooks={"response": [mark_for_retry]}
        ),
        "http_async_client": openai.DefaultAsyncHttpxClient(
            **client, event_hooks={"response": [amark_for_retry]}
        ),
    }
    if base_url is None or _is_openai(base_url):
        # ChatOpenAI's own defaults for OpenAI, which it drops when it is given clients.
        settings |= dict.fromkeys(fields.keys() & {"stream_usage", "require_finish_signal"}, True)
    elif not options.keys() & {"reasoning", "output_version"}:
        settings["use_responses_api"] = False  # It would go by the model's name.
    try:
        model = HostedModel(
            model=name,
            base_url=base_url,
            api_key=api_key if isinstance(api_key, SecretStr) else SecretStr(api_key.strip()),
            timeout=openai.Timeout(timeout, connect=min(timeout, _SECONDS_TO_CONNECT)),
            max_retries=max_retries,
            **settings | options,
        )
    except ValidationError as error:
        raise explain_invalid(f"The model {name!r}", error) from None
    if model.thinks and "temperature" not in options:
        model.temperature = None  # They refuse the option.
    usual = _TOKENS_TO_THINK if model.thinks else DEFAULT_MAX_TOKENS
    model.max_tokens = max_tokens or model.max_tokens or usual
    return model


def _is_openai(url: str) -> bool:
    return f".{urlsplit(url).hostname}".endswith((".openai.com", ".azure.com"))


def _split_login(base_url: str) -> tuple[str, tuple[str, str] | None]:
    """The address without its user and password, which logs and traces would show."""
    try:
        url = urlsplit(base_url)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or url.query:
        raise InputError(
            "The base URL must look like http://localhost:8000/v1. Percent-encode a password in "
            "it, and give query parameters as `default_query`."
        )
    login = url.username is not None and (unquote(url.username), unquote(url.password or ""))
    return url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(), login or None
