"""The backend of any LangChain model that has none of its own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseLLM

from ensprompt_chains.errors import ModelError
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS, Backend, Model
from ensprompt_chains.models.secrets import secrets_of

_MAX_STOPS = 4  # OpenAI's limit.
_NAME_FIELDS = ("model_name", "model_id", "model")
_MAX_TOKENS_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")
# These count whatever their value, since a provider's default may change.
_ALWAYS_IDENTIFYING = (*_NAME_FIELDS, *_MAX_TOKENS_FIELDS, "temperature")
# These change how a reply is fetched or traced, not what it says. `i` counts a fake's calls.
_NEVER_IDENTIFYING = re.compile(
    r".*(timeout|retries|client|socket_options|api_key|access_key(_id)?)|(.*_)?token|i|name|tags|"
    r"metadata|callbacks|verbose|cache|profile|batch_size|max_concurrency|rate_limiter|"
    r"streaming|stream_usage|disable_streaming|custom_get_token_ids"
)


class LangChainBackend(Backend):
    """Knows a model by its fields."""

    @classmethod
    def create(cls, provider: str, name: str, *, max_tokens: int | None, **options: Any) -> Model:
        from langchain.chat_models import init_chat_model

        settings: dict[str, Any] = {
            "max_tokens": max_tokens or DEFAULT_MAX_TOKENS,
            "temperature": 0,
        }
        try:
            model: Model = init_chat_model(name, model_provider=provider, **settings | options)
        except (ImportError, ValueError) as error:
            raise ModelError(f"Cannot load '{provider}:{name}': {error}") from error
        return model

    @property
    def name(self) -> str:
        names = (getattr(self.model, field, None) for field in _NAME_FIELDS)
        return next((name for name in names if isinstance(name, str)), super().name)

    def identity(self) -> Mapping[str, Any]:
        """The provider, and the fields that were set. One that an upgrade adds has no part."""
        fields = type(self.model).model_fields
        settings = {
            name: value
            for name, value in self.model
            if name in _ALWAYS_IDENTIFYING
            or name not in fields
            or value != fields[name].get_default(call_default_factory=True)
        }
        if not type(self.model).__module__.startswith("langchain"):
            # A user's own model may say here what its fields do not.
            settings |= self.model._identifying_params
        settings = {
            name: value
            for name, value in settings.items()
            if value is not None and not _NEVER_IDENTIFYING.fullmatch(name)
        }
        # Two of a user's classes may both be of the type "custom", and differ in nothing else.
        return {"provider": self.model._llm_type, **(settings or {"class": super().name})}

    @property
    def max_tokens(self) -> int | None:
        limits = (self._setting(field) for field in _MAX_TOKENS_FIELDS)
        return next((limit for limit in limits if isinstance(limit, int)), None)

    def with_max_tokens(self, max_tokens: int) -> Model:
        if self.max_tokens != DEFAULT_MAX_TOKENS:  # A model that thinks first has far more room.
            return self.runnable
        fields = type(self.model).model_fields.keys() & _MAX_TOKENS_FIELDS
        model: Model = self.model.model_copy(update=dict.fromkeys(fields, max_tokens))
        return model

    @property
    def samples(self) -> bool:
        temperature = self._setting("temperature")
        return bool(secrets_of(self.model) if temperature is None else temperature)

    def continues_text(self, *, chat_prompt: bool) -> bool:
        return isinstance(self.model, BaseLLM)

    def call_options(self, stops: Sequence[str], *, continues_text: bool) -> dict[str, Any]:
        # Chat models end their own turn, and some refuse the option. So do models with own stops.
        worded = [stop for stop in stops if stop.strip()]
        has_own = self._setting("stop") or "stop" in (self._setting("model_kwargs") or ())
        return {"stop": worded[:_MAX_STOPS]} if continues_text and worded and not has_own else {}

    def _setting(self, name: str) -> Any:
        return self.options.get(name, getattr(self.model, name, None))
