"""A transformers model as the scheduler sees it: one forward pass, and what its design allows."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import psutil
import torch
from torch.utils.hooks import RemovableHandle
from transformers import Cache, DynamicLayer, PreTrainedModel
from transformers.cache_utils import DynamicSlidingWindowLayer

from ensprompt_chains.models.huggingface.kernels import (
    SHARED_PREFIX_ATTENTION,
    agrees,
    attention_of,
    install_shared_prefix_attention,
    pack_linear_layers,
)
from ensprompt_chains.models.huggingface.kv_cache import Prefix, allocate, cache_over

MAX_BATCH_TOKENS = 65_536


class Network:
    """Rows are padded on the left only, which is all that architectures agree to support."""

    def __init__(self, model: PreTrainedModel) -> None:
        pack_linear_layers(model)
        self.model = model
        self.placement = model.device, model.dtype
        self.can_pad = "position_ids" in inspect.signature(model.forward).parameters
        # A CPU is fastest while activations fit its cache; a GPU wants far more at once.
        self.tokens_per_pass = 512 if model.device.type == "cpu" else 8192
        # Under a tree mask, attention also pays for the other branches in the pass.
        self.tokens_per_tree_pass = 256 if model.device.type == "cpu" else 1024
        self._config = model.config.get_text_config()
        rope = getattr(self._config, "rope_parameters", None) or {}
        #: LongRoPE encodes all positions of a batch anew once any row is longer than this.
        self.stable_length: float = (
            rope["original_max_position_embeddings"]
            if rope.get("rope_type") == "longrope"
            else math.inf
        )
        #: One token's keys and values; empty if the model has state that no prefix can give.
        self.sample_states: list[torch.Tensor] = []
        self._shares_prefix = False
        if self.can_pad:
            self._probe()

    @torch.inference_mode()
    def forward(
        self,
        rows: Sequence[Sequence[int]],
        new: int,
        cache: Cache | None = None,
        shared: Prefix | None = None,
    ) -> tuple[torch.Tensor, Cache | None]:
        """Feed the last `new` tokens of each row, and return the scores for the token after.

        The cache holds the tokens before those, less the shared prefix.
        """
        device = self.model.device
        ids = [[0] * (new - len(row)) + list(row[-new:]) for row in rows]
        inputs: dict[str, Any] = {"input_ids": torch.tensor(ids, device=device)}
        if self.can_pad:
            width = new + (0 if cache is None else cache.get_seq_length())
            lengths = torch.tensor([len(row) for row in rows], device=device)
            positions = torch.arange(-width, 0, device=device) + lengths[:, None]
            inputs["attention_mask"] = (positions >= (len(shared.tokens) if shared else 0)).long()
            inputs["position_ids"] = positions[:, -new:].clamp(min=0)
        if shared:
            inputs["shared_prefix"] = shared.states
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

    def can_share_prefix(self, length: int) -> bool:
        """Whether rows of up to this length can share a prefix, all of which they must see."""
        windows = (getattr(self._config, n, 0) for n in ("sliding_window", "attention_chunk_size"))
        return (
            self._shares_prefix
            and attention_of(self.model) == SHARED_PREFIX_ATTENTION
            and all(length <= window for window in windows if window)
        )

    @property
    def layer_count(self) -> int:
        return int(self._config.num_hidden_layers)

    def allows_tree_mask(self, length: int) -> bool:
        """Whether, up to this length, only a token's mask and position count, not its column."""
        chunk = getattr(self._config, "attention_chunk_size", None) or math.inf
        # GPT-Neo applies its window by column, inside its attention.
        has_own_mask = hasattr(self._config, "attention_layers")
        return (
            bool(self.sample_states)
            and not has_own_mask
            and length <= min(self.stable_length, chunk)
        )

    def attention_mask(self, visible: torch.Tensor, positions: torch.Tensor) -> Any:
        """The mask that shows each new token the `visible` columns, within any sliding window."""
        visible, dtype = visible.to(positions.device), self.model.dtype

        def mask(window: int | None) -> torch.Tensor:
            near = not window or positions[-len(visible) :, None] - positions < window
            bias = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
            return bias.masked_fill(~(visible & near), torch.finfo(dtype).min)[None, None]

        window = getattr(self._config, "sliding_window", None)
        kinds = set(getattr(self._config, "layer_types", None) or ["sliding_attention"])
        masks = {kind: mask(window if kind == "sliding_attention" else None) for kind in kinds}
        return masks if len(kinds) > 1 else masks[kinds.pop()]

    def watch_hidden_states(
        self, layer: int, watcher: Callable[[torch.Tensor], None]
    ) -> RemovableHandle:
        """Have each pass hand over what transformers calls `hidden_states[layer]`, at once."""
        decoder: torch.nn.Module = self.model.get_decoder()  # type: ignore[no-untyped-call]
        if layer == self.layer_count:
            return decoder.register_forward_hook(lambda _, inputs, output: watcher(output[0]))
        lists = (one for one in decoder.children() if isinstance(one, torch.nn.ModuleList))
        blocks = next(one for one in lists if len(one) == self.layer_count)
        return blocks[layer].register_forward_pre_hook(lambda _, inputs: watcher(inputs[0]))

    def _probe(self) -> None:
        """Architectures differ in what they do between cache and attention, so try this one."""
        tokens = [3, 4, 5, 6]
        layers = getattr(self.forward([tokens[:2]], 2)[1], "layers", [])
        plain = (DynamicLayer, DynamicSlidingWindowLayer)
        if not layers or not all(type(one) in plain and one.is_initialized for one in layers):
            return
        prefix = Prefix(tokens[:2], [s[0] for layer in layers for s in (layer.keys, layer.values)])
        expected, _ = self.forward([tokens], 4)

        def with_own_cache() -> torch.Tensor:
            room = [allocate(states, 1, 4) for states in prefix.states]
            for target, states in zip(room, prefix.states, strict=True):
                target[0, :, :2] = states
            return self.forward([tokens], 2, cache_over(room, 2))[0]

        if agrees(with_own_cache, expected):
            self.sample_states = [states[:, :1] for states in prefix.states]
            self._shares_prefix = install_shared_prefix_attention(self.model) and agrees(
                lambda: self.forward([tokens], 2, shared=prefix)[0], expected
            )
