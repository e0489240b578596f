"""The table of backends: from a model's name to the model, and from a model to its backend."""

import sys
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable, RunnableSequence

from ensprompt_chains.errors import InputError, require
from ensprompt_chains.models.backend import Backend, Model, unwrap


class _Row(NamedTuple):
    """Classes are named, not imported, so that an app loads only the backend that it uses."""

    model_class: str
    backend: str
    #: The prefix of the names that it creates models from; "" takes all the others.
    provider: str | None = None
    #: The extra that it needs, then that extra's modules.
    needs: tuple[str, ...] = ()


_PIPELINE = _Row("langchain_huggingface:HuggingFacePipeline", "huggingface.backend:PipelineBackend")
BACKENDS = (
    _Row(
        "ensprompt_chains.models.huggingface.model:LocalModel",
        "huggingface.backend:LocalBackend",
        "huggingface",
        ("local", "torch", "transformers", "accelerate", "langchain_huggingface"),
    ),
    _PIPELINE,
    _Row("langchain_openai:AzureChatOpenAI", "openai.backend:AzureBackend", "azure_openai"),
    _Row(
        "langchain_openai.chat_models.base:BaseChatOpenAI", "openai.backend:OpenAIBackend", "openai"
    ),
    _Row("langchain_anthropic:ChatAnthropic", "anthropic:AnthropicBackend", "anthropic"),
    _Row("langchain_google_genai:ChatGoogleGenerativeAI", "gemini:GeminiBackend", "google_genai"),
    _Row("langchain_aws:ChatBedrock", "bedrock:BedrockBackend", "bedrock"),
    _Row("langchain_aws:ChatBedrockConverse", "bedrock:BedrockBackend", "bedrock_converse"),
    _Row("langchain_ollama:ChatOllama", "ollama:OllamaBackend", "ollama"),
    _Row("langchain_ollama:OllamaLLM", "ollama:OllamaBackend"),
    _Row("langchain_core.language_models:BaseLanguageModel", "langchain:LangChainBackend", ""),
)


def load_model(
    spec: str, *, max_tokens: int | None = None, **options: Any
) -> BaseLanguageModel[Any]:
    """Load `huggingface:NAME_OR_FOLDER`, `openai:NAME`, or any `init_chat_model` name.

    Decoding is greedy unless `temperature` says otherwise. `max_tokens` is 256 unless given, or
    8,192 for a model that thinks first.
    """
    model = create_model(spec, max_tokens=max_tokens, **options)
    backend_for(model).load(keep=True)
    return cast(BaseLanguageModel[Any], model)


def create_model(spec: str, *, max_tokens: int | None = None, **options: Any) -> Model:
    """As `load_model`, but a local model loads its weights on its first call."""
    if max_tokens is not None and max_tokens < 1:
        raise InputError(f"max_tokens is {max_tokens}. Allow at least one.")
    if options.get("base_url") is None:
        options.pop("base_url", None)
    return backend_named(spec).create(*_provider_and_name(spec), max_tokens=max_tokens, **options)


def backend_named(spec: str) -> type[Backend]:
    """The kind of backend that creates the model of this name."""
    provider, _ = _provider_and_name(spec)
    row = next(row for row in BACKENDS if row.provider in (provider, ""))
    if row.needs:
        require(*row.needs)
    return _backend_class(row)


def _provider_and_name(spec: str) -> tuple[str, str]:
    provider, _, name = spec.partition(":")
    if not name:
        raise InputError(
            f"The model {spec!r} needs a provider and a name: 'huggingface:NAME_OR_FOLDER' to run "
            "it here, 'openai:NAME' for OpenAI or a compatible server, or another prefix of "
            "LangChain's init_chat_model."
        )
    return provider.replace("-", "_").lower(), name  # As `init_chat_model` reads it.


def backend_for(runnable: Model) -> Backend:
    """The backend of a model, under any `bind`, retry, fallback or configurable."""
    model, _ = unwrap(runnable)
    row = next((row for row in BACKENDS if _is_a(model, row.model_class)), None)
    is_wrapper = _is_a(model, "langchain_huggingface:ChatHuggingFace")
    if is_wrapper and _is_a(model.llm, _PIPELINE.model_class):  # And not a hosted endpoint.
        row = _PIPELINE
    return _backend_class(row)(runnable) if row else Backend(runnable)


def split_at_model(chain: Model) -> tuple[list[Model], Model, list[Model]]:
    """The steps before a chain's one model, that model, and the steps after it.

    A chain with several models, or with none in plain sight, is the model itself.
    """
    if not isinstance(chain, Runnable):
        raise InputError(
            f"The model is a {type(chain).__name__}. Give a LangChain model or Runnable, or a "
            "name such as 'huggingface:HuggingFaceTB/SmolLM2-135M-Instruct'."
        )
    steps = chain.steps if isinstance(chain, RunnableSequence) else [chain]
    found = [i for i, step in enumerate(steps) if isinstance(unwrap(step)[0], BaseLanguageModel)]
    if len(found) != 1:
        return [], chain, []
    return steps[: found[0]], steps[found[0]], steps[found[0] + 1 :]


def _is_a(model: object, class_name: str) -> bool:
    is_imported = class_name.partition(":")[0] in sys.modules  # If not, it has no instances.
    return is_imported and isinstance(model, resolve_name(class_name))


def _backend_class(row: _Row) -> type[Backend]:
    return cast(type[Backend], resolve_name(f"{__package__}.{row.backend}"))
