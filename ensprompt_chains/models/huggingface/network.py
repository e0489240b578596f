"""A transformers model as the scheduler sees it: forward passes, and what its design allows."""

import inspect
import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
import torch
from transformers import Cache, DynamicLayer, PreTrainedModel
from transformers.cache_utils import DynamicSlidingWindowLayer

from ensprompt_chains.models.huggingface.fused import can_fuse, fuse
from ensprompt_chains.models.huggingface.kernels import (
    agrees,
    attention_of,
    install_shared_prefix_attention,
    pack_linear_layers,
)
from ensprompt_chains.models.huggingface.kv_cache import RowCache, Shared
from ensprompt_chains.models.huggingface.masked import feed_masked
from ensprompt_chains.models.huggingface.passes import Outputs, Pass, Request

if TYPE_CHECKING:
    from ensprompt_chains.models.huggingface.fused.decoder import FusedDecoder

MAX_BATCH_TOKENS = 65_536
# A CPU gains nothing from more rows than keep it busy, so its cache stays small beside the weights.
CPU_CACHE_SHARE, MIN_CPU_CACHE = 1 / 8, 400_000_000

_PROBE_ROWS = (0, 1, 2, 3), (0, 1, 4, 5), (0, 6, 6, 2)


class Network:
    """`forward` works on every architecture. `feed` is far faster, where `can_feed` allows it."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.can_pad = "position_ids" in inspect.signature(model.forward).parameters
        is_cpu = model.device.type == "cpu"
        # A CPU is fastest while activations fit its cache; a GPU wants far more at once.
        self.tokens_per_pass = 512 if is_cpu else 8192
        # Under a tree mask, attention also pays for the other branches in the pass.
        self.tokens_per_tree_pass = 256 if is_cpu else 1024
        #: How many tokens cost as much as a pass itself does, which reads all the weights.
        self.tokens_per_overhead = 12 if is_cpu else 64
        self._config = model.config.get_text_config()
        self._weight_bytes = sum(weight.nbytes for weight in model.parameters())
        rope = getattr(self._config, "rope_parameters", None) or {}
        #: LongRoPE encodes all positions of a batch anew once any row is longer than this.
        self.stable_length: float = (
            rope["original_max_position_embeddings"]
            if rope.get("rope_type") == "longrope"
            else math.inf
        )
        #: One token's keys and values; empty if the model cannot be fed a `Pass`.
        self.sample_states: list[torch.Tensor] = []
        self._fused: FusedDecoder | None = None
        self._shares_prefix = False
        # GPT-Neo applies its window by column, inside its attention.
        if self.can_pad and not hasattr(self._config, "attention_layers"):
            self._probe()
        pack_linear_layers(model.get_output_embeddings() if self._fused else model)
        self._placement = placement_of(model)

    @property
    def has_moved(self) -> bool:
        """Whether the model is no longer as it was probed."""
        return self._placement != placement_of(self.model)

    @property
    def is_fused(self) -> bool:
        return self._fused is not None

    @property
    def layer_count(self) -> int:
        return int(self._config.num_hidden_layers)

    @torch.inference_mode()
    def forward(
        self, rows: Sequence[Sequence[int]], new: int, cache: Cache | None = None
    ) -> tuple[torch.Tensor, Cache | None]:
        """Feed the last `new` tokens of each row, and return the scores for the token after.

        Rows are padded on the left only, which is all that architectures agree to support.
        """
        device = self.model.device
        ids = [[0] * (new - len(row)) + list(row[-new:]) for row in rows]
        inputs: dict[str, Any] = {"input_ids": torch.tensor(ids, device=device)}
        if self.can_pad:
            width = new + (0 if cache is None else cache.get_seq_length())
            lengths = torch.tensor([len(row) for row in rows], device=device)
            positions = torch.arange(-width, 0, device=device) + lengths[:, None]
            inputs["attention_mask"] = (positions >= 0).long()
            inputs["position_ids"] = positions[:, -new:].clamp(min=0)
        output = self.model(**inputs, cache=cache, use_cache=True, logits_to_keep=1)
        return output.logits[:, -1], output.get("cache")

    def can_feed(self, length: int) -> bool:
        """Whether, up to this length, only a token's mask and position count, not its column."""
        chunk = getattr(self._config, "attention_chunk_size", None) or math.inf
        return bool(self.sample_states) and length <= min(self.stable_length, chunk)

    def can_share_prefix(self, length: int) -> bool:
        """Whether rows of up to this length can share a prefix, all of which they must see."""
        window = getattr(self._config, "sliding_window", None) or math.inf
        return self._shares_prefix and length <= window

    def new_cache(self, rows: int, columns: int, layers: int | None = None) -> RowCache:
        samples = self.sample_states[: layers and 2 * layers]
        return RowCache(samples, rows, columns, keys_by_feature=self.is_fused)

    @torch.inference_mode()
    def feed(
        self,
        batch: Pass,
        cache: RowCache,
        shared: Shared | None = None,
        request: Request = Request(),  # noqa: B008 (immutable)
    ) -> Outputs:
        if self._fused:
            return self._fused.feed(batch, cache, shared, request)
        return feed_masked(self.model, batch, cache, shared, request)

    def token_budget(self) -> int:
        """How many tokens a batch may hold, prompts and replies together."""
        if self.model.device.type == "cuda":
            torch.cuda.empty_cache()  # Or the last batch's memory would count as taken.
            spare = torch.cuda.mem_get_info(self.model.device)[0] / 2
        else:
            spare = psutil.virtual_memory().available / 4
        if self.model.device.type == "cpu":
            spare = min(spare, max(self._weight_bytes * CPU_CACHE_SHARE, MIN_CPU_CACHE))
        per_token = sum(states.nbytes for states in self.sample_states) or 1
        return int(min(spare // per_token, MAX_BATCH_TOKENS))

    def _probe(self) -> None:
        """Architectures differ in what they do between cache and attention, so try this one."""
        # Ordinary tokens: after special ones, half precision can give any numbers at all.
        tokens = np.array(_PROBE_ROWS) + min(self._config.vocab_size // 4, 1000)
        expected, cache = self.forward(tokens.tolist(), 4)
        layers = getattr(cache, "layers", [])
        plain = (DynamicLayer, DynamicSlidingWindowLayer)
        if not layers or not all(type(one) in plain and one.is_initialized for one in layers):
            return
        self.sample_states = [s[0, :, :1] for one in layers for s in (one.keys, one.values)]
        if can_fuse(self.model):
            if agrees(partial(self._sample, tokens, fused=True, share=True), expected):
                self._shares_prefix = True
                return
            self._fused = None
        if agrees(partial(self._sample, tokens), expected):
            self._shares_prefix = install_shared_prefix_attention(self.model) and agrees(
                partial(self._sample, tokens, share=True), expected
            )
        else:
            self.sample_states = []

    def _sample(self, tokens: Any, *, fused: bool = False, share: bool = False) -> torch.Tensor:
        """The probe's rows: two as branches of one row, and one in a row of its own."""
        self._fused = fuse(self.model) if fused else None
        first, cache = self.new_cache(1, 1), self.new_cache(2, 6)
        self.feed(Pass.appending(tokens[:1, :1], [0], [1]), first)
        start, shared = (0, Shared(first, 1)) if share else (1, None)
        for row in (0, 1):
            cache.copy_in(row, first.prefix(0, tokens[0, :1]), start)
        new = [[*tokens[0, 1:], *tokens[1, 2:]], tokens[2, 1:]]
        batch = Pass.appending(new, [start] * 2, [0, 0], offset=1 - start)
        batch.positions[-2:] -= 2
        batch.visible[3:5, -4:-2] = False
        return self.feed(batch._replace(wanted=np.array([2, 4, 7])), cache, shared).logits


def placement_of(model: PreTrainedModel) -> tuple[object, ...]:
    """What decides how a model is run. A hook or an adapter, say, rules out the fused layers."""
    modules = [(type(one), bool(one._forward_hooks)) for one in model.modules()]
    return model.device, model.dtype, attention_of(model), modules
