"""The backend of Google's Gemini API."""

import os
import re
from contextlib import suppress
from importlib import import_module
from typing import Any

from ensprompt_chains.answers.schemas import JsonSchema
from ensprompt_chains.errors import InputError
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.credentials import PLACEHOLDER_KEY, Servers
from ensprompt_chains.models.langchain import LangChainBackend, Options


class GeminiBackend(LangChainBackend):
    servers = Servers(
        r"(generativelanguage|([a-z0-9-]+-)?aiplatform)\.googleapis\.com",
        ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
    )
    incidental = ("base_url", "client_args", "default_metadata", "labels", "vertexai")

    @classmethod
    def _build_isolated(cls, provider: str, name: str, options: Options) -> Model:
        if options.get("credentials"):
            return cls._build(provider, name, options)
        if options.get("vertexai") or options.get("project"):
            raise InputError(
                "Vertex AI would send this machine's Google credentials to the server in the "
                "options. Name that server in GOOGLE_VERTEX_BASE_URL, or pass `credentials`."
            )
        own = {"api_key": PLACEHOLDER_KEY} | options | {"vertexai": False}
        return cls._build(provider, name, own)

    @property
    def thinks(self) -> bool:
        config = dict(self._setting("thinking_config") or {})
        is_off = 0 in (self._setting("thinking_budget"), config.get("thinking_budget"))
        if is_off and self.takes_temperature:  # The others cannot turn it off.
            return False
        return super().thinks or bool(re.search(r"gemini-(?!1\.|2\.0)", self.name))

    @property
    def takes_temperature(self) -> bool:
        """No profile says which models ignore it, so this asks the client's private list."""
        client: Any = import_module("langchain_google_genai.chat_models")
        with suppress(AttributeError, TypeError):
            served = client._serving_model(self.name, use_vertexai=self.model.client.vertexai)
            if client._uses_fixed_sampling_and_disallows_prefill(served):
                return False
        return super().takes_temperature

    def _schema_options(self, schema: JsonSchema) -> Options:
        return {"response_mime_type": "application/json", "response_json_schema": schema}

    def _server(self) -> Options:
        is_vertex = getattr(self.model.client, "vertexai", False)
        variable = "GOOGLE_VERTEX_BASE_URL" if is_vertex else "GOOGLE_GEMINI_BASE_URL"
        address = self.model.base_url or os.environ.get(variable)
        return {
            "provider": "vertex" if is_vertex else "gemini",
            "server": address.rstrip("/") if isinstance(address, str) else address,
        }
