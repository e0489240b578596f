"""A local model without its weights: enough to fit prompts to it and to look up its replies."""

import gc
from collections.abc import Mapping
from typing import Any, Self

import torch
from langchain_core.language_models import LLM
from pydantic import PrivateAttr

from ensprompt_chains import ModelError, load_model
from ensprompt_chains.models.huggingface import Checkpoint, context_of, token_ids
from ensprompt_chains.models.huggingface.weights import digest_of_checkpoint


class Outline(LLM):
    """Stands in for `load_model("huggingface:...")`, which it loads on its first call."""

    weights: str
    #: The kind of device, which decides the precision.
    device: str
    max_tokens: int
    temperature: float
    seed: int
    chat: bool

    _checkpoint: Checkpoint = PrivateAttr()
    _options: dict[str, Any] = PrivateAttr()
    _loaded: Any = PrivateAttr(None)

    @classmethod
    def of(cls, name: str, options: dict[str, Any]) -> Self:
        checkpoint = Checkpoint.of(name, **options)
        outline = cls(
            weights=digest_of_checkpoint(checkpoint.source, **checkpoint.hub),
            device=checkpoint.device.type,
            chat=checkpoint.chat,
            **dict(checkpoint.settings),
        )
        outline._checkpoint, outline._options = checkpoint, options
        outline.count_prompt_tokens("")  # With `chat`, a missing template fails now.
        return outline

    @property
    def max_prompt_tokens(self) -> int | None:
        context = context_of(self._checkpoint.config)
        return None if context is None else context - self.max_tokens

    def count_prompt_tokens(self, prompt: Any) -> int:
        tokenizer = self._checkpoint.tokenizer
        return len(token_ids(tokenizer, self._convert_input(prompt), chat=self.chat))

    def batch(self, *args: Any, **kwargs: Any) -> list[str]:
        if self._loaded is None:
            source, hub = self._checkpoint.source, self._checkpoint.hub
            # It may be hours since the study began, and this may be another machine.
            if digest_of_checkpoint(source, **hub) != self.weights:
                raise ModelError(
                    f"{source} differs from what the run began with. Run again, with the "
                    "same files on every machine."
                )
            self._loaded = load_model(f"huggingface:{source}", **self._options)
        return list(self._loaded.batch(*args, **kwargs))

    def release(self) -> None:
        """Free the weights' memory for the next model."""
        if self._loaded is not None:
            self._loaded = None
            gc.collect()
            torch.cuda.empty_cache()

    def _call(self, prompt: str, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> str:
        return self.batch([prompt], stop=stop, **kwargs)[0]

    @property
    def _identifying_params(self) -> Mapping[str, Any]:
        others = self._options.keys() - type(self).model_fields.keys() - {"cache_dir"}
        return {name: str(self._options[name]) for name in sorted(others)}

    @property
    def _llm_type(self) -> str:
        return "outline"
