"""The backends of OpenAI's and Azure's chat models, ours and stock."""

from collections.abc import Mapping, Sequence
from typing import Any

import openai
from langchain_core.prompt_values import PromptValue

from ensprompt_chains.answers.schemas import JsonSchema, is_object
from ensprompt_chains.errors import ModelUnavailableError
from ensprompt_chains.models.backend import Model, Outcomes, without_hidden_states
from ensprompt_chains.models.client_errors import diagnose
from ensprompt_chains.models.credentials import PLACEHOLDER_KEY
from ensprompt_chains.models.langchain import LangChainBackend, Options
from ensprompt_chains.models.openai.clients import client_of
from ensprompt_chains.models.openai.loading import (
    AZURE_SERVERS,
    NO_AZURE_KEY,
    OPENAI_SERVERS,
    drop_environment_headers,
    load_azure,
    load_openai,
)
from ensprompt_chains.models.openai.model import explain_call
from ensprompt_chains.models.openai.reasoning import (
    default_effort,
    given_effort,
    is_reasoning_model,
)
from ensprompt_chains.models.openai.scoring import LogprobScorer
from ensprompt_chains.models.schema_dialects import response_format
from ensprompt_chains.models.scoring import questions

#: The fields that can change a reply. Headers and a query can route a call to another model.
_IDENTIFYING = (
    "model_name",
    "deployment_name",
    "model_version",
    "default_headers",
    "default_query",
    "max_tokens",
    "temperature",
    "top_p",
    "seed",
    "stop",
    "n",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "logprobs",
    "top_logprobs",
    "reasoning",
    "reasoning_effort",
    "verbosity",
    "include",
    "truncation",
    "context_management",
    "disabled_params",
    "model_kwargs",
    "extra_body",
)


class OpenAIBackend(LangChainBackend):
    servers = OPENAI_SERVERS

    @classmethod
    def _build(cls, provider: str, name: str, options: Options) -> Model:
        return load_openai(name, **options)

    @classmethod
    def _build_isolated(cls, provider: str, name: str, options: Options) -> Model:
        model = cls._build(provider, name, {"api_key": PLACEHOLDER_KEY} | options)
        cls(model)._drop_environment_headers(options)
        return model

    def _drop_environment_headers(self, options: Options) -> None:
        drop_environment_headers(self.model, options)

    def _defaults(self, max_tokens: int | None) -> Options:
        defaults = super()._defaults(max_tokens)
        is_unset = not self.model.reasoning_effort and not self.model.reasoning
        if is_unset and is_reasoning_model(self.model) and not self.thinks:
            defaults["reasoning_effort"] = "none"  # Or ChatOpenAI drops the temperature.
        return defaults

    @property
    def thinks(self) -> bool:
        if is_reasoning_model(self.model):
            return (given_effort(self.model) or default_effort(self.model)) != "none"
        template = (self.model.extra_body or {}).get("chat_template_kwargs") or {}
        if effort := given_effort(self.model):
            return effort != "none"
        return bool(template.get("enable_thinking", super().thinks))

    @property
    def takes_temperature(self) -> bool:
        return super().takes_temperature and not (is_reasoning_model(self.model) and self.thinks)

    def _schema_options(self, schema: JsonSchema) -> Options:
        # A server's own models have no profile, and most servers take the option.
        can = is_object(schema) and self._profile.get("structured_output") is not False
        return {"response_format": response_format(schema)} if can else {}

    def identity(self) -> Mapping[str, Any]:
        settings = {name: getattr(self.model, name, None) for name in _IDENTIFYING}
        settings["use_responses_api"] = self.model.use_responses_api or None
        return self._plain(settings | self._server())

    def _server(self) -> Options:
        address = str(client_of(self.model).base_url).rstrip("/")
        return {"provider": "openai", "openai_api_base": address}

    def score(
        self,
        prompts: Sequence[PromptValue],
        continuations: Sequence[Sequence[str]],
        *,
        depths: Sequence[float] = (),
    ) -> Outcomes:
        scores = LogprobScorer(self.runnable, thinks=self.thinks).score(
            questions(prompts, continuations)
        )
        return without_hidden_states(scores)

    def check_connection(self) -> None:
        if not self.model.root_client:  # A key that only async code can fetch.
            return
        client = self.model.root_client.with_options(max_retries=0, timeout=10)
        try:
            client.get("/models", cast_to=object)
        except openai.APIError as error:
            if diagnose(error) == "unreachable":
                raise explain_call(error, self.model) from None


class AzureBackend(OpenAIBackend):
    servers = AZURE_SERVERS

    @classmethod
    def _build(cls, provider: str, name: str, options: Options) -> Model:
        return load_azure(name, **options)

    @classmethod
    def _build_isolated(cls, provider: str, name: str, options: Options) -> Model:
        if not any(options[one] for one in options if one == "api_key" or "azure_ad_" in one):
            raise ModelUnavailableError(NO_AZURE_KEY)
        return super()._build_isolated(provider, name, options)

    def _server(self) -> Options:
        # The client fills in `disabled_params`, which only leaves options out of `bind_tools`.
        return super()._server() | {
            "disabled_params": None,
            "api_version": self.model.openai_api_version,
            "model_version": self.model.model_version or None,
        }
