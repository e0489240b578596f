"""The backends of Hugging Face models in this process: ours, and LangChain's stock pipeline."""

import json
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from langchain_core.prompt_values import PromptValue
from transformers import GenerationConfig

from ensprompt_chains.answers.schemas import JsonSchema
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS, LabelScores, Model, may_switch_model
from ensprompt_chains.models.huggingface.model import LocalModel
from ensprompt_chains.models.huggingface.weights import (
    digest_of_tokenizer,
    identity_in_memory,
    without_defaults,
)
from ensprompt_chains.models.langchain import LangChainBackend


class LocalBackend(LangChainBackend):
    """A `LocalModel`."""

    model: LocalModel
    is_local = has_tokenizer = True
    batch_size = 64

    @classmethod
    def create(cls, provider: str, name: str, *, max_tokens: int | None, **options: Any) -> Model:
        return LocalModel.unloaded(name, max_tokens=max_tokens or DEFAULT_MAX_TOKENS, **options)

    def identity(self) -> Mapping[str, Any]:
        model = self.model
        template_options = model.chat_template_kwargs
        return {
            "provider": "huggingface",
            **model.weights.identity(),
            "max_tokens": model.max_tokens,
            "temperature": model.temperature,
            "seed": model.seed,
            "chat": model.chat,
            **({} if model.allow_empty else {"allow_empty": False}),
            **({"json_schema": model.json_schema} if model.json_schema else {}),
            **({"chat_template_kwargs": template_options} if template_options else {}),
        }

    def with_max_tokens(self, max_tokens: int) -> Model:
        return self.runnable.bind(max_tokens=max_tokens)

    def continues_text(self, *, chat_prompt: bool) -> bool:
        return not (self.model.chat or chat_prompt)

    def call_options(self, stops: Sequence[str], *, continues_text: bool) -> dict[str, Any]:
        own = self.options.get("stop", ())
        options: dict[str, Any] = {
            "stop": [*own, *(stop for stop in stops if continues_text or stop.strip())]
        }
        # A chat model that is given raw text often takes it for the user's turn, and ends that.
        return options | ({"allow_empty": False} if continues_text else {})

    def with_schema(self, schema: JsonSchema) -> Model | None:
        if may_switch_model(self.runnable):
            return None
        return self.runnable.bind(json_schema=json.dumps(schema))

    @property
    def max_prompt_tokens(self) -> int | None:
        context = self.model.weights.context_length
        return context and max(context - (self.max_tokens or 0), 1)

    def count_tokens(self, prompt: Any) -> int:
        return self.model.with_options(self.options).count_prompt_tokens(prompt)

    def score(
        self,
        prompts: Sequence[PromptValue],
        continuations: Sequence[Sequence[str]],
        *,
        depths: Sequence[float] = (),
    ) -> list[LabelScores]:
        return self.model.with_options(self.options).score(prompts, continuations, depths=depths)

    # One pass gives each label's probability of coming first, and the states tell of the rest.
    score_set = score

    def load(self, *, keep: bool = False) -> None:
        self.model.weights.load(keep=keep)
        if not keep:  # A user may yet change the weights, before their first call.
            self.model.weights.notice_changes()
            self.model.weights.scheduler()

    def release(self) -> None:
        self.model.weights.release()


class PipelineBackend(LangChainBackend):
    """`HuggingFacePipeline`, alone or inside `ChatHuggingFace`."""

    is_local = True

    def identity(self) -> Mapping[str, Any]:
        llm = getattr(self.model, "llm", self.model)
        if isinstance(llm, LocalModel):
            identity = dict(LocalBackend(llm).identity())
        else:
            identity = identity_in_memory(llm.pipeline) | _generation_options(llm.pipeline)
        # ChatHuggingFace applies the template of a tokenizer of its own.
        chat = llm is not self.model and digest_of_tokenizer(self.model.tokenizer)
        return identity | {"provider": "huggingface_pipeline", "chat_template": chat}

    def call_options(self, stops: Sequence[str], *, continues_text: bool) -> dict[str, Any]:
        own = self.options.get("pipeline_kwargs", {})
        if continues_text and not _has_min_length(self.model.pipeline):
            own = {"min_new_tokens": 1, **own}  # As `allow_empty` does for our own model.
        return {"pipeline_kwargs": {**own, "return_full_text": False}, "skip_prompt": False}


def _has_min_length(pipeline: Any) -> bool:
    config = getattr(pipeline, "generation_config", None)
    return any(getattr(config, name, None) for name in ("min_new_tokens", "min_length"))


def _generation_options(pipeline: Any) -> dict[str, Any]:
    """Those of the checkpoint, then those given to the pipeline, which has no public getter."""
    options = _plain(pipeline.model.generation_config)
    for attribute, given in vars(pipeline).items():
        if attribute.endswith(("_kwargs", "_params")) and isinstance(given, dict):
            options |= {name: _plain(value) for name, value in given.items()}
    return {"task": pipeline.task, "generation": options}


def _plain(option: Any) -> Any:
    if isinstance(option, GenerationConfig):
        return without_defaults(option.to_diff_dict(), {})
    if hasattr(option, "get_vocab"):
        return digest_of_tokenizer(option)
    return option.name if isinstance(option, Enum) else option
