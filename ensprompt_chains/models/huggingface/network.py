"""A transformers model as the scheduler sees it: forward passes, and what its design allows."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import psutil
import torch
from transformers import Cache, DynamicLayer, PreTrainedModel
from transformers.cache_utils import DynamicSlidingWindowLayer

from ensprompt_chains.models.huggingface.fused import fuse
from ensprompt_chains.models.huggingface.inspection import attention_of, setup_of, windows_of
from ensprompt_chains.models.huggingface.kv_cache import RowCache, Shared
from ensprompt_chains.models.huggingface.linear import pack_linear_layers
from ensprompt_chains.models.huggingface.masked import MaskedDecoder
from ensprompt_chains.models.huggingface.passes import Decoder, Outputs, Pass, Request
from ensprompt_chains.models.huggingface.prefix_attention import install_shared_prefix_attention
from ensprompt_chains.models.huggingface.probe import Probe, probe_texts

MAX_BATCH_TOKENS = 65_536
# A CPU gains nothing from more rows than keep it busy, so its cache stays small beside the weights.
CPU_CACHE_SHARE, MIN_CPU_CACHE = 1 / 8, 400_000_000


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
        #: Whether `feed` can give hidden states.
        self.gives_states = False
        self._decoder: Decoder = MaskedDecoder(model)
        self._shares_prefix = False
        # GPT-Neo applies its window by column, inside its attention. Flash attention takes no mask.
        has_own_mask = hasattr(self._config, "attention_layers")
        if self.can_pad and not has_own_mask and "flash" not in str(attention_of(model)):
            self._choose_decoder()
        pack_linear_layers(model.get_submodule("lm_head") if self.is_fused else model)
        self._setup = setup_of(model)

    @property
    def is_outdated(self) -> bool:
        """Whether the model is no longer as it was probed."""
        return self._setup != setup_of(self.model)

    @property
    def is_fused(self) -> bool:
        """Fused layers take rows of any lengths in a pass. Others pad them to the longest."""
        return not isinstance(self._decoder, MaskedDecoder)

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
        windows = filter(None, windows_of(self.model).values())
        return self._shares_prefix and all(length <= window for window in windows)

    def new_cache(self, rows: int, columns: int, layers: int | None = None) -> RowCache:
        samples = self.sample_states[: layers and 2 * layers]
        return RowCache(samples, rows, columns, keys_by_feature=self._decoder.keys_by_feature)

    @torch.inference_mode()
    def feed(
        self,
        batch: Pass,
        cache: RowCache,
        shared: Shared | None = None,
        request: Request = Request(),  # noqa: B008 (immutable)
    ) -> Outputs:
        return self._decoder.feed(batch, cache, shared, request)

    def token_budget(self) -> int:
        """How many tokens a batch may hold, prompts and replies together."""
        device = self.model.device
        if device.type == "cuda":
            # torch holds on to the last batch's memory, which is free for this one.
            held = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            spare = (torch.cuda.mem_get_info(device)[0] + held) / 2
        else:
            spare = psutil.virtual_memory().available / 4
        if device.type == "cpu":
            spare = min(spare, max(self._weight_bytes * CPU_CACHE_SHARE, MIN_CPU_CACHE))
        per_token = sum(states.nbytes for states in self.sample_states) or 1
        return int(min(spare // per_token, MAX_BATCH_TOKENS))

    def _choose_decoder(self) -> None:
        """The fastest that agrees with `forward`, if any does."""
        texts = probe_texts(self._config.vocab_size)
        expected, cache = self.forward(texts, len(texts[0]))
        layers = getattr(cache, "layers", [])
        plain = (DynamicLayer, DynamicSlidingWindowLayer)
        if not layers or not all(type(one) in plain and one.is_initialized for one in layers):
            return
        samples = [s[0, :, :1] for one in layers for s in (one.keys, one.values)]
        probe, masked = Probe(texts, expected, samples), self._decoder
        if (fused := fuse(self.model)) and probe.gives_logits(fused, shared=True):
            self._decoder, self.sample_states = fused, samples
            self._shares_prefix = self.gives_states = True
        elif probe.gives_logits(masked) and probe.obeys_mask(masked):
            self.sample_states = samples
            self.gives_states = probe.gives_states(masked, [1, self.layer_count])
            is_installed = install_shared_prefix_attention(self.model)
            self._shares_prefix = is_installed and probe.gives_logits(masked, shared=True)
