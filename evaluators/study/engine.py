"""Puts prompts to a model and reports each reply, its cost, or why there is none."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig

from ensprompt_chains import InputError, ModelUnavailableError, load_model
from ensprompt_chains.answers.finish_reasons import reply_text
from ensprompt_chains.errors import require
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS
from ensprompt_chains.models.secrets import secrets_of, without_secrets
from evaluators.study.identity import describe_model, unbound
from evaluators.study.spec import ModelOptions

Model = Runnable[Any, Any]

_LOCAL_BATCH = 64
_LIKE_A_KEY = re.compile(r"sk-\S+|\S{12,}")


class Request(NamedTuple):
    """What a cell adds to each call: its task's reply length, and the options its chain bound."""

    max_tokens: int
    options: Mapping[str, Any]


class Reply(NamedTuple):
    """A raw reply, or else an error."""

    text: str | None
    error: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


class Engine:
    """Runs a model in this process. Making one checks the model, but loads no weights."""

    def __init__(self, options: ModelOptions) -> None:
        self.options = options
        self._models: dict[int, Model] = {}
        self._settings: dict[int, dict[str, Any]] = {}
        self._given = _outline(options) if options.is_local else options.model
        if not isinstance(self._given, str | Runnable):
            raise InputError(
                f"The model is a {type(self._given).__name__}. Give a LangChain model, or a name "
                "such as 'huggingface:HuggingFaceTB/SmolLM2-135M-Instruct'."
            )
        model = self.model(DEFAULT_MAX_TOKENS)
        self.inner, _ = unbound(model)
        batches = hasattr(self.inner, "count_prompt_tokens")
        runs_here = batches or hasattr(getattr(self.inner, "llm", self.inner), "pipeline")
        secrets = [] if runs_here else secrets_of(model)
        self.is_hosted = isinstance(self._given, str) or bool(secrets)
        #: The runner keeps `concurrency` batches of `batch_size` prompts in flight.
        self.batch_size = _LOCAL_BATCH if batches else 1
        self.concurrency = 1 if runs_here else options.concurrency
        # A placeholder key such as "not-needed" could be part of an honest reply.
        self._keys = [key for key in secrets if _LIKE_A_KEY.fullmatch(key)]

    def model(self, max_tokens: int) -> Model:
        """The model for a task whose replies need this many tokens, unless the user set that."""
        if max_tokens not in self._models:
            model, settings = self._given, {"max_tokens": max_tokens} | self.options.options
            if isinstance(model, str):
                usual = load_model(model, **self.options.options)
                # A model that thinks first has far more room than a task asks for.
                keeps = max_tokens == DEFAULT_MAX_TOKENS or getattr(usual, "thinks", False)
                model = usual if keeps else load_model(model, **settings)
            elif self.options.is_local:
                model = model.bind(max_tokens=settings["max_tokens"])
            self._models[max_tokens] = model
        return self._models[max_tokens]

    def settings(self, max_tokens: int) -> dict[str, Any]:
        """Everything that affects that model's replies."""
        model = self.model(max_tokens)
        if id(model) not in self._settings:  # Weights in memory take a while to digest.
            self._settings[id(model)] = describe_model(model)
        return self._settings[id(model)]

    @property
    def notes(self) -> list[str]:
        """What a reader of the results must know about the model."""
        settings, label = self.settings(DEFAULT_MAX_TOKENS), self.options.label
        if "instance" in settings:
            return [f"{label} is arbitrary code, so a later run does not reuse its replies."]
        if settings.get("temperature", 1 if self.is_hosted else 0):
            return [f"{label} does not decode greedily, so another run may score otherwise."]
        return []

    def check(self) -> None:
        """Raise if the model's server cannot be reached."""
        from ensprompt_chains.models.registry import backend_for

        backend_for(self.inner).check_connection()

    def ask(self, request: Request, prompts: Sequence[PromptValue]) -> list[Reply]:
        """A reply or an error for each prompt. Raises what every further call would meet too."""
        model, meters = self.model(request.max_tokens), [_Meter() for _ in prompts]
        configs = [RunnableConfig(callbacks=[meter]) for meter in meters]
        outputs = model.batch(list(prompts), configs, return_exceptions=True, **request.options)
        return [
            Reply(*self._read(output, model), *meter.tokens)
            for output, meter in zip(outputs, meters, strict=True)
        ]

    def close(self) -> None:
        """Release the weights that the engine loaded."""
        if self.options.is_local:
            self.inner.release()

    def _read(self, output: Any, model: Model) -> tuple[str | None, str | None]:
        try:
            if isinstance(output, Exception):
                raise output
            text = reply_text(output)
        except Exception as error:
            raise_if_fatal(error, model)
            return None, without_secrets(str(error) or repr(error), model)[:500]
        for key in self._keys:
            text = text.replace(key, "***")
        return text, None


def raise_if_fatal(error: Exception, model: object) -> None:
    """Stop at a fault that every further call would meet too, from any provider's client."""
    if isinstance(error, ModelUnavailableError):
        raise error
    if (
        getattr(error, "status_code", None) in (401, 402, 404)
        or getattr(error, "code", None) == "insufficient_quota"
    ):
        raise ModelUnavailableError(
            f"The key, model or quota was refused: {without_secrets(str(error), model)[:300]}"
        ) from None


def _outline(options: ModelOptions) -> Model:
    require("local", "torch", "transformers", "accelerate", "langchain_huggingface")
    from evaluators.study.outline import Outline

    return Outline.of(options.model.partition(":")[2], options.options)


class _Meter(BaseCallbackHandler):
    """Notes one call's token counts."""

    def __init__(self) -> None:
        self.tokens: tuple[int | None, int | None] = (None, None)

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        generation = response.generations[0][0]
        usage = getattr(getattr(generation, "message", None), "usage_metadata", None)
        usage = usage or generation.generation_info or {}
        if usage.get("total_cost") == 0:  # LangChain's mark on a cache hit, whose counts are old.
            self.tokens = (0, 0)
        else:
            self.tokens = (usage.get("input_tokens"), usage.get("output_tokens"))
