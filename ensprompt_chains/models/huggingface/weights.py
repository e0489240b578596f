"""A model's weights: when they are in memory, and what tells them from any others."""

import gc
import json
import threading
from array import array
from collections.abc import Mapping
from typing import Any

import torch
from xxhash import xxh3_128

from ensprompt_chains.errors import InputError, ModelUnavailableError
from ensprompt_chains.models.huggingface.checkpoint import Checkpoint
from ensprompt_chains.models.huggingface.inspection import version_of
from ensprompt_chains.models.huggingface.linear import forget_packed_weights
from ensprompt_chains.models.huggingface.paging import page_out
from ensprompt_chains.models.huggingface.scheduler import Scheduler

_BOOKKEEPING = ("architectures", "dtype", "transformers_version", "use_cache")


class Weights:
    """Shared by a model's copies. They load on first use, from a checkpoint or a ready pipeline."""

    def __init__(self, checkpoint: Checkpoint | None, pipeline: Any = None) -> None:
        #: None once the user holds the pipeline, as the weights may then differ from the files.
        self.checkpoint = checkpoint
        self.pipeline = pipeline
        self._scheduler: Scheduler | None = None
        #: A quick digest of a few values of each tensor in memory.
        self.fingerprint = ""
        self._seen: dict[str, object] = {}
        self._lock = threading.RLock()  # A hook may ask for the pipeline while the model is probed.

    def __reduce__(self) -> tuple[Any, ...]:
        if self.checkpoint is None:
            return Weights, (None, self.pipeline)
        self.checkpoint.identity()  # So that another machine can tell if its files differ.
        return Weights, (self.checkpoint,)

    @property
    def tokenizer(self) -> Any:
        return (self.checkpoint or self.pipeline).tokenizer

    @property
    def context_length(self) -> int | None:
        """How many tokens the prompt and the reply may have together, if there is a limit."""
        text = (self.checkpoint or self.pipeline.model).config.get_text_config()
        return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)

    def end_tokens(self) -> set[int]:
        ends = self.scheduler().network.model.generation_config.eos_token_id
        return {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}

    def identity(self) -> dict[str, str]:
        """By the files, loaded or not, until the user holds the weights and may change them."""
        if self.checkpoint:
            return self.checkpoint.identity()
        identity = identity_in_memory(self.pipeline)
        self._forget_if_changed("digest", identity)
        return identity

    def notice_changes(self) -> None:
        """Update `fingerprint`, and drop what was computed from weights that have changed since."""
        if self.checkpoint is None:
            model = self.pipeline.model
            tensors = [one for one in model.parameters() if not one.is_meta]
            # Training changes every value, and an edit of a few changes the tensor's version.
            samples = array("d")
            for one in tensors:
                if type(one) is torch.nn.Parameter:  # And not a quantized kind.
                    samples.extend(one.data.flatten()[:: one.numel() // 16 + 1].tolist())
            self.fingerprint = xxh3_128(samples).hexdigest()
            self._forget_if_changed("samples", (self.fingerprint, [*map(version_of, tensors)]))
            if (scheduler := self._scheduler) and scheduler.network.is_outdated:
                self._scheduler = None

    def scheduler(self) -> Scheduler:
        """What runs them. It is made at the first call, and again after any change."""
        self.load()
        with self._lock:
            self._scheduler = self._scheduler or Scheduler(self.pipeline.model)
            return self._scheduler

    def load(self, *, keep: bool = False) -> None:
        """With `keep` they are the user's, and are never freed."""
        with self._lock:
            if self.checkpoint and self.pipeline is None:
                if not keep:
                    self.checkpoint.identity()  # So that a later load gets the same weights.
                try:
                    self.pipeline = self.checkpoint.load()
                except InputError as error:  # Such as a missing device: no fault of one prompt.
                    raise error if keep else ModelUnavailableError(str(error)) from None
            if keep:
                self.checkpoint = None

    def release(self) -> None:
        """Free the memory, if the checkpoint can give the same weights again."""
        with self._lock:
            if self.checkpoint and self.pipeline is not None:
                self.pipeline = self._scheduler = None
                gc.collect()
                torch.cuda.empty_cache()

    def _forget_if_changed(self, measure: str, value: object) -> None:
        if self._seen.get(measure) != value:
            self._seen[measure], self._scheduler = value, None
            forget_packed_weights(self.pipeline.model)


def identity_in_memory(pipeline: Any) -> dict[str, str]:
    """Of the model as it is now, which may have been trained since it was loaded."""
    model, config = pipeline.model, pipeline.model.config
    try:
        defaults = type(config)().to_dict()
    except (TypeError, ValueError):  # One made of other configurations may have no defaults.
        defaults = {}
    settings = [
        config.model_type,
        without_defaults(config.to_dict(), defaults),
        model.generation_config.eos_token_id,
        digest_of_tokenizer(pipeline.tokenizer),
    ]
    hasher = xxh3_128(json.dumps(settings, sort_keys=True, default=str).encode())
    for tensor in model.state_dict().values():
        if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
            hasher.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
            page_out(tensor)
    return {"weights": hasher.hexdigest(), "dtype": str(model.dtype).removeprefix("torch.")}


def digest_of_tokenizer(tokenizer: Any) -> str:
    """Of its vocabulary, its chat template, its end token and the tokens that it adds to a text."""
    parts = [tokenizer.get_vocab(), tokenizer.chat_template, tokenizer.eos_token_id]
    return xxh3_128(json.dumps([*parts, tokenizer.encode("")], sort_keys=True).encode()).hexdigest()


def without_defaults(settings: Mapping[Any, Any], defaults: Mapping[Any, Any]) -> dict[str, Any]:
    """What was set in a configuration. An option that an upgrade adds has no part in it."""
    return {
        str(name): (
            without_defaults(value, defaults.get(name) or {}) if isinstance(value, dict) else value
        )
        for name, value in settings.items()
        if value != defaults.get(name) and name not in _BOOKKEEPING and str(name)[:1] != "_"
    }
