"""The backend of any LangChain model, and the base of those that know one provider."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from langchain_core.language_models import BaseLLM
from pydantic import SecretStr, ValidationError

from ensprompt_chains.answers.schemas import JsonSchema
from ensprompt_chains.errors import InputError, ModelError, explain_invalid
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS, Backend, Model, may_switch_model
from ensprompt_chains.models.credentials import PLACEHOLDER_KEY, Servers, bound_key, pop_key
from ensprompt_chains.models.registry import backend_for
from ensprompt_chains.models.secrets import secrets_of, without_credentials
from ensprompt_chains.models.structured import SchemaRequest

Options = dict[str, Any]

THINKING_MAX_TOKENS = 8192
_NAME_FIELDS = ("model_name", "model_id", "model")
_MAX_TOKENS_FIELDS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_MAX_TOKENS_OPTIONS = (*_MAX_TOKENS_FIELDS, "max_completion_tokens", "max_tokens_to_sample")
# Open models that think unless told not to. Few servers' clients have a profile of them.
_THINKING_NAME = re.compile(
    r"(?<!non-)(?<!no-)(think|reason)|deepseek.r1|qwq|gpt-oss|magistral|"
    r"qwen3(?!.*(instruct|coder|base))",
    re.I,
)
# These count whatever their value, since a provider's default may change.
_ALWAYS_IDENTIFYING = (*_NAME_FIELDS, *_MAX_TOKENS_FIELDS, "temperature")
# These change how a reply is fetched or traced, not what it says. `i` counts a fake's calls.
_NEVER_IDENTIFYING = re.compile(
    r".*(timeout|retries|client|socket_options|api_key|access_key(_id)?|_proxy)|(.*_)?token|i|name|"
    r"tags|metadata|callbacks|verbose|cache|profile|batch_size|max_concurrency|rate_limiter|"
    r"streaming|stream_usage|disable_streaming|custom_get_token_ids|credentials|"
    r"require_finish_signal"
)


class LangChainBackend(Backend):
    """Knows a model by its fields."""

    #: Where the environment's credentials may go, if the provider is known.
    servers: ClassVar[Servers | None] = None
    #: The provider's own fields that cannot change a reply, or that `identity` gives otherwise.
    incidental: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def create(cls, provider: str, name: str, *, max_tokens: int | None, **options: Any) -> Model:
        limits = [options.pop(one) for one in _MAX_TOKENS_OPTIONS if one in options]
        key = pop_key(options)
        servers = cls.servers or Servers.by_convention(provider)
        if (key := key or bound_key(options)) is not None:
            options["api_key"] = key
        build = cls._build if servers.receive(options) else cls._build_isolated
        try:
            # The defaults depend on the model's profile, which only a built model has.
            defaults = cls(build(provider, name, options))._defaults(
                next(filter(None, [max_tokens, *limits]), None)
            )
            return build(provider, name, defaults | options)
        except ValidationError as error:  # Its text quotes the options, and so the key.
            raise explain_invalid(f"The model '{provider}:{name}'", error) from None
        except InputError:
            raise
        except (ImportError, TypeError, ValueError) as error:
            raise ModelError(f"Cannot load '{provider}:{name}': {error}") from error

    @classmethod
    def _build(cls, provider: str, name: str, options: Options) -> Model:
        from langchain.chat_models import init_chat_model

        model: Model = init_chat_model(name, model_provider=provider, **options)
        return model

    @classmethod
    def _build_isolated(cls, provider: str, name: str, options: Options) -> Model:
        """As `_build`, for a server that must get none of the environment's credentials."""
        options = {"api_key": PLACEHOLDER_KEY} | options
        model: Any = cls._build(provider, name, options)
        held = {value.get_secret_value() for _, value in model if isinstance(value, SecretStr)}
        given = set(map(str, options.values()))
        if not held & given or (held - given) & set(filter(None, os.environ.values())):
            raise InputError(
                f"'{provider}:{name}' could send your credentials to the server in its options. "
                "Name that server in the provider's own environment variable, or build the model "
                "yourself and pass it in place of its name."
            )
        if isinstance(backend := backend_for(model), LangChainBackend):
            backend._drop_environment_headers(options)  # Many integrations extend OpenAI's.
        return backend.runnable

    def _drop_environment_headers(self, options: Options) -> None:
        """Leave out the headers that the client took from the environment, and not the options."""

    def _defaults(self, max_tokens: int | None) -> Options:
        """The options that make this model greedy, and give its replies room."""
        fields = type(self.model).model_fields
        field = next((one for one in _MAX_TOKENS_FIELDS if one in fields), "max_tokens")
        room = min(THINKING_MAX_TOKENS, self._profile.get("max_output_tokens") or 2**31)
        limit = max_tokens or (room if self.thinks else DEFAULT_MAX_TOKENS)
        return {field: limit} | ({"temperature": 0} if self.takes_temperature else {})

    @property
    def name(self) -> str:
        names = (getattr(self.model, field, None) for field in _NAME_FIELDS)
        return next((name for name in names if isinstance(name, str)), super().name)

    @property
    def thinks(self) -> bool:
        """Whether it may think before it replies, with these settings."""
        return bool(self._profile.get("reasoning_output") or _THINKING_NAME.search(self.name))

    @property
    def takes_temperature(self) -> bool:
        return self._profile.get("temperature") is not False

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
        settings = self._plain(
            {
                name: value
                for name, value in settings.items()
                if not _NEVER_IDENTIFYING.fullmatch(name) and name not in self.incidental
            }
        )
        # Two of a user's classes may both be of the type "custom", and differ in nothing else.
        settings = settings or {"class": super().name}
        return {"provider": self.model._llm_type, **settings, **self._plain(self._server())}

    def _server(self) -> Options:
        """Who answers, in words that an upgrade of the client does not change."""
        return {}

    @property
    def max_tokens(self) -> int | None:
        limits = (self._setting(field) for field in _MAX_TOKENS_FIELDS)
        return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)

    def with_max_tokens(self, max_tokens: int) -> Model:
        if self.max_tokens != DEFAULT_MAX_TOKENS:  # A model that thinks first has far more room.
            return self.runnable
        fields = type(self.model).model_fields.keys() & _MAX_TOKENS_FIELDS
        if not fields:
            return self.runnable.bind(max_tokens=max_tokens)
        model: Model = self.model.model_copy(update=dict.fromkeys(fields, max_tokens))
        return model

    @property
    def samples(self) -> bool:
        temperature = self._setting("temperature") if self.takes_temperature else 1
        # Servers sample by default.
        return bool(self.servers or secrets_of(self.model) if temperature is None else temperature)

    def continues_text(self, *, chat_prompt: bool) -> bool:
        # It is sent no stops all the same: a server would obey one inside the model's thinking.
        return isinstance(self.model, BaseLLM)

    def with_schema(self, schema: JsonSchema) -> Model | None:
        options = self._schema_options(schema)
        # Tools or a format that the user has bound stay in charge of the reply.
        is_bound = self.options.keys() & {*options, "tools", "response_format"}
        if not options or is_bound or may_switch_model(self.runnable):
            return None
        return SchemaRequest.of(self.runnable, schema, options)

    def _schema_options(self, schema: JsonSchema) -> Options:
        """What to bind for the provider's structured output, if it has that for this schema."""
        return {}

    @property
    def _profile(self) -> Options:
        return dict(getattr(self.model, "profile", None) or {})

    def _setting(self, name: str) -> Any:
        extra = getattr(self.model, "model_kwargs", None) or {}
        own = getattr(self.model, name, None)
        return self.options.get(name, extra.get(name) if own is None else own)

    @staticmethod
    def _plain(settings: Options) -> Options:
        plain = without_credentials(settings)
        return {name: value for name, value in plain.items() if value not in (None, {})}
