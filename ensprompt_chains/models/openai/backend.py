"""The backend of OpenAI's chat models, ours and stock."""

from collections.abc import Mapping
from typing import Any

import openai

from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.langchain import LangChainBackend
from ensprompt_chains.models.openai.faults import explain, is_unreachable
from ensprompt_chains.models.openai.model import load_hosted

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
    @classmethod
    def create(cls, provider: str, name: str, *, max_tokens: int | None, **options: Any) -> Model:
        return load_hosted(name, max_tokens=max_tokens, **options)

    def identity(self) -> Mapping[str, Any]:
        settings = {name: getattr(self.model, name, None) for name in _IDENTIFYING}
        return {
            "provider": "openai",
            "openai_api_base": str(self.model.root_client.base_url).rstrip("/"),
            **{name: value for name, value in settings.items() if value not in (None, {})},
        }

    def check_connection(self) -> None:
        client = self.model.root_client.with_options(max_retries=0, timeout=10)
        try:
            client.get("/models", cast_to=object)
        except openai.APIError as error:
            if is_unreachable(error):
                raise explain(error, self.model) from None
