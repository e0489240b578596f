"""The backend of Ollama's own API."""

import os

from ensprompt_chains.answers.schemas import JsonSchema
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.credentials import PLACEHOLDER_KEY, Servers
from ensprompt_chains.models.langchain import LangChainBackend, Options

_CLIENT_OPTIONS = ("client_kwargs", "sync_client_kwargs", "async_client_kwargs")


class OllamaBackend(LangChainBackend):
    servers = Servers(r"ollama\.com", ("OLLAMA_HOST",))
    incidental = ("base_url", "keep_alive", "validate_model_on_init", *_CLIENT_OPTIONS)

    @classmethod
    def _build(cls, provider: str, name: str, options: Options) -> Model:
        """ChatOllama has no option for a key, so it goes into each client's headers."""
        options = dict(options)
        if key := options.pop("api_key", None):
            for option in _CLIENT_OPTIONS:
                given = options.get(option) or {}
                if option == "client_kwargs" or "headers" in given:
                    own = {header: v for header, v in (given.get("headers") or {}).items() if v}
                    options[option] = given | {"headers": {"authorization": f"Bearer {key}"} | own}
        return super()._build(provider, name, options)

    @classmethod
    def _build_isolated(cls, provider: str, name: str, options: Options) -> Model:
        return cls._build(provider, name, {"api_key": PLACEHOLDER_KEY} | options)

    @property
    def thinks(self) -> bool:
        reasoning = self._setting("reasoning")
        return super().thinks if reasoning is None else bool(reasoning)

    def _schema_options(self, schema: JsonSchema) -> Options:
        return {"format": schema}

    def _server(self) -> Options:
        address = self.model.base_url or os.environ.get("OLLAMA_HOST") or "http://127.0.0.1:11434"
        return {
            "provider": "ollama_generate" if self.continues_text(chat_prompt=False) else "ollama",
            "server": address.rstrip("/"),
            "headers": (self.model.client_kwargs or {}).get("headers"),
        }
