"""A transformers model as the scheduler sees it: one forward pass, and what its design allows."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import psutil
import torch
from transformers import PreTrainedModel
from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer

from ensprompt_chains.models.huggingface.attention import STEM_ATTENTION
from ensprompt_chains.models.huggingface.cache import Prefix
from ensprompt_chains.models.huggingface.linear import pack_linear_layers

MAX_BATCH_TOKENS = 65_536


class Network:
    """Rows are padded on the left only, which is all that architectures agree to support."""

    def __init__(self, model: PreTrainedModel) -> None:
        pack_linear_layers(model)
        self.model = model
        self.can_pad = "position_ids" in inspect.signature(model.forward).parameters
        # A CPU is fastest while activations fit its cache; a GPU wants far more at once.
        self.tokens_per_pass = 512 if model.device.type == "cpu" else 8192
        self._config = model.config.get_text_config()
        rope = getattr(self._config, "rope_parameters", None) or {}
        #: LongRoPE encodes all positions of a batch anew once any row is longer than this.
        self.stable_length: float = (
            rope["original_max_position_embeddings"]
            if rope.get("rope_type") == "longrope"
            else math.inf
        )
        #: One token's keys and values; empty if the model has state that no prefix can give.
        self.sample_states = self._plain_states([0])
        self._stem_works = self._try_stem()

    @torch.inference_mode()
    def forward(
        self,
        rows: Sequence[Sequence[int]],
        new: int,
        cache: Cache | None = None,
        stem: Prefix | None = None,
    ) -> tuple[torch.Tensor, Cache | None]:
        """Feed the last `new` tokens of each row, and return the scores for the token after.

        The cache holds the tokens before those, less the stem's.
        """
        device = self.model.device
        ids = [[0] * (new - len(row)) + list(row[-new:]) for row in rows]
        inputs: dict[str, Any] = {"input_ids": torch.tensor(ids, device=device)}
        if self.can_pad:
            width = new + (0 if cache is None else cache.get_seq_length())
            lengths = torch.tensor([len(row) for row in rows], device=device)
            positions = torch.arange(-width, 0, device=device) + lengths[:, None]
            inputs["attention_mask"] = (positions >= (len(stem.tokens) if stem else 0)).long()
            inputs["position_ids"] = positions[:, -new:].clamp(min=0)
        if stem:
            inputs["stem"] = stem.states
        output = self.model(**inputs, cache=cache, use_cache=True, logits_to_keep=1)
        return output.logits[:, -1], output.get("cache")

    def token_budget(self) -> int:
        """How many tokens a batch may hold, prompts and replies together."""
        if self.model.device.type == "cuda":
            torch.cuda.empty_cache()  # Or the last batch's memory would count as taken.
            spare = torch.cuda.mem_get_info(self.model.device)[0] // 2
        else:
            spare = psutil.virtual_memory().available // 4
        per_token = sum(states.nbytes for states in self.sample_states) or 1
        return int(min(spare // per_token, MAX_BATCH_TOKENS))

    def allows_stem(self, length: int) -> bool:
        """Whether rows of up to this length can share a stem, all of which they must see."""
        windows = (getattr(self._config, n, 0) for n in ("sliding_window", "attention_chunk_size"))
        return (
            self._stem_works
            and self._config._attn_implementation == STEM_ATTENTION
            and all(length <= window for window in windows if window)
        )

    def _plain_states(self, tokens: Sequence[int]) -> list[torch.Tensor]:
        _, cache = self.forward([tokens], len(tokens))
        layers = getattr(cache, "layers", [])
        plain = all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)
        if not (self.can_pad and plain and all(layer.is_initialized for layer in layers)):
            return []
        return [states[0] for layer in layers for states in (layer.keys, layer.values)]

    def _try_stem(self) -> bool:
        """Architectures differ in what they do between cache and attention, so ask this one."""
        model = self.model
        if not (
            self.sample_states
            and (model.device.type, model.dtype) == ("cpu", torch.float32)
            and self._config._attn_implementation in ("sdpa", STEM_ATTENTION)
            and model.is_backend_compatible()  # type: ignore[no-untyped-call]
        ):
            return False
        model.set_attn_implementation(STEM_ATTENTION)
        tokens = [3, 4, 5, 6]
        stem = Prefix(tokens[:2], self._plain_states(tokens[:2]))
        try:
            with_stem, _ = self.forward([tokens], 2, stem=stem)
        except (RuntimeError, AttributeError, ValueError):
            return False
        return torch.allclose(with_stem, self.forward([tokens], 4)[0], rtol=1e-3, atol=1e-3)
