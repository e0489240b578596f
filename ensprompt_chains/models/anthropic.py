"""The backend of Anthropic's API, and what is true of Claude wherever it is served."""

import re
from collections.abc import Mapping
from typing import Any

from ensprompt_chains.answers.schemas import JsonSchema
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS, Model
from ensprompt_chains.models.credentials import PLACEHOLDER_KEY, Servers, custom_header_names
from ensprompt_chains.models.langchain import THINKING_MAX_TOKENS, LangChainBackend, Options
from ensprompt_chains.models.schema_dialects import closed

# These refuse a temperature and may think unasked. Not all of them have a profile that says so.
_ADAPTIVE_NAME = re.compile(r"claude-(fable|mythos|[a-z]+-([5-9]|4-[7-9])(?!\d))")


class ClaudeBackend(LangChainBackend):
    @property
    def _thinking(self) -> Mapping[str, Any]:
        return self._setting("thinking") or {}

    @property
    def thinks(self) -> bool:
        if kind := self._thinking.get("type"):
            return bool(kind != "disabled")
        if "claude" not in self.name:
            return super().thinks
        return bool(self._setting("reasoning_effort") or not self.takes_temperature)

    @property
    def takes_temperature(self) -> bool:
        is_asked_to_think = self._thinking.get("type", "disabled") != "disabled"
        refuses = is_asked_to_think or _ADAPTIVE_NAME.search(self.name)
        return super().takes_temperature and not refuses

    def _defaults(self, max_tokens: int | None) -> Options:
        if budget := self._thinking.get("budget_tokens"):  # The limit must be above it.
            max_tokens = max_tokens or max(THINKING_MAX_TOKENS, budget + 4 * DEFAULT_MAX_TOKENS)
        return super()._defaults(max_tokens)


class AnthropicBackend(ClaudeBackend):
    servers = Servers(r"api\.anthropic\.com", ("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL"))
    incidental = ("anthropic_api_url",)

    @classmethod
    def _build_isolated(cls, provider: str, name: str, options: Options) -> Model:
        # With any credential given, the client looks for no other.
        token = options.get("auth_token") or options.get("anthropic_auth_token")
        key = options.get("api_key", "" if token else PLACEHOLDER_KEY)
        headers = dict.fromkeys(map(str.lower, custom_header_names("ANTHROPIC_CUSTOM_HEADERS")), "")
        if headers.keys() & {"x-api-key", "authorization"}:  # They would replace ours.
            headers |= {"x-api-key": key, "authorization": f"Bearer {token}" if token else ""}
        headers |= options.get("default_headers") or {}
        own = {"api_key": key, "default_headers": headers or None}
        return cls._build(provider, name, options | own)

    def _schema_options(self, schema: JsonSchema) -> Options:
        from anthropic import transform_schema

        if not (record := closed(schema)) or self._profile.get("structured_output") is False:
            return {}
        try:  # It moves the limits that the API lacks into the descriptions.
            supported = transform_schema(record)
        except (AssertionError, TypeError, ValueError):  # Such as a field of any type.
            return {}
        return {"output_config": {"format": {"type": "json_schema", "schema": supported}}}

    def _server(self) -> Options:
        client = getattr(self.model, "client", None)
        address = client.base_url if client else self.model.anthropic_api_url
        return {"provider": "anthropic", "server": str(address).rstrip("/")}
