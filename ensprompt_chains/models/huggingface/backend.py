"""The backends of Hugging Face models in this process: ours, and LangChain's stock pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS, Model
from ensprompt_chains.models.huggingface.loading import load_local
from ensprompt_chains.models.huggingface.weights import digest_of_pipeline
from ensprompt_chains.models.langchain import LangChainBackend


class LocalBackend(LangChainBackend):
    is_local = has_tokenizer = True
    batch_size = 64

    @classmethod
    def create(cls, provider: str, name: str, *, max_tokens: int | None, **options: Any) -> Model:
        return load_local(name, max_tokens=max_tokens or DEFAULT_MAX_TOKENS, **options)

    def identity(self) -> Mapping[str, Any]:
        return {
            "provider": "huggingface",
            "weights": digest_of_pipeline(self.model.pipeline),
            **{
                name: getattr(self.model, name)
                for name in ("max_tokens", "temperature", "seed", "chat")
            },
        }

    def with_max_tokens(self, max_tokens: int) -> Model:
        return self.runnable.bind(max_tokens=max_tokens)

    def continues_text(self, *, chat_prompt: bool) -> bool:
        return not (self.model.chat or chat_prompt)

    def call_options(self, stops: Sequence[str], *, continues_text: bool) -> dict[str, Any]:
        own = self.options.get("stop", ())
        return {"stop": [*own, *(stop for stop in stops if continues_text or stop.strip())]}

    @property
    def max_prompt_tokens(self) -> int | None:
        room = self.model.max_prompt_tokens
        return room and max(room + self.model.max_tokens - self.max_tokens, 1)

    def count_tokens(self, prompt: Any) -> int:
        return int(self.model.count_prompt_tokens(prompt))


class PipelineBackend(LangChainBackend):
    """`HuggingFacePipeline`, alone or inside `ChatHuggingFace`."""

    is_local = True

    def identity(self) -> Mapping[str, Any]:
        llm = getattr(self.model, "llm", self.model)
        settings = {**super().identity(), **LangChainBackend(llm).identity()}
        settings.pop("llm", None)
        return settings | {"pipeline": digest_of_pipeline(llm.pipeline)}

    def call_options(self, stops: Sequence[str], *, continues_text: bool) -> dict[str, Any]:
        own = self.options.get("pipeline_kwargs", {})
        return {"pipeline_kwargs": {**own, "return_full_text": False}, "skip_prompt": False}
