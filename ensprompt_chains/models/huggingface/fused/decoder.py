"""The forward pass. Tokens are packed without padding, and sums between layers are float32."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ensprompt_chains.models.huggingface.fused import loops
from ensprompt_chains.models.huggingface.fused.attention import Attention
from ensprompt_chains.models.huggingface.fused.simd import as_array
from ensprompt_chains.models.huggingface.inspection import windows_of
from ensprompt_chains.models.huggingface.kv_cache import RowCache, Shared
from ensprompt_chains.models.huggingface.linear import Product, packed_product
from ensprompt_chains.models.huggingface.passes import Outputs, Pass, Request


class _Layer(NamedTuple):
    attention_norm: Any
    query_key_value: Product
    #: Qwen3's weights for each query head, and each key head. Other families' rows are empty.
    head_norms: Any
    attention_output: Product
    mlp_norm: Any
    gate_up: Product
    down: Product

    @classmethod
    def of(cls, layer: Any) -> "_Layer":
        attention, mlp = layer.self_attn, layer.mlp
        has_norms = hasattr(attention, "q_norm")
        norms = [_scale(attention.q_norm), _scale(attention.k_norm)] if has_norms else [[], []]
        return cls(
            _scale(layer.input_layernorm),
            packed_product(attention.q_proj, attention.k_proj, attention.v_proj),
            np.array(norms, np.float32),
            packed_product(attention.o_proj),
            _scale(layer.post_attention_layernorm),
            packed_product(mlp.gate_proj, mlp.up_proj),
            packed_product(mlp.down_proj),
        )


class FusedDecoder:
    """Holds its own copy of the layers' weights, and never changes the model."""

    keys_by_feature = True

    def __init__(self, model: Any) -> None:
        self._model, self._config = model, deepcopy(model.config)
        (self._window,) = windows_of(model).values()
        self._layers = [_Layer.of(layer) for layer in model.model.layers]
        self._final_norm = _scale(model.model.norm)

    def feed(
        self, batch: Pass, cache: RowCache, shared: Shared | None, request: Request
    ) -> Outputs:
        decoder, config, threads = self._model.model, self._config, torch.get_num_threads()
        epsilon, depth = config.rms_norm_eps, len(self._layers)
        # Each block leaves its `update`, which the next norm adds to `hidden`.
        # The embedding and the head get a batch of one row, as their hooks expect that axis.
        update = decoder.embed_tokens(torch.from_numpy(batch.tokens)[None])[0]
        hidden = torch.zeros(update.shape, dtype=torch.float32)
        positions = torch.from_numpy(batch.positions[batch.columns])
        rotation = decoder.rotary_emb(hidden, positions[None])
        windowed = batch._replace(visible=batch.within(self._window))
        attention = Attention(windowed, cache, shared, rotation, config, update.dtype)
        normed = torch.empty_like(update)
        gated = update.new_empty(len(update), config.intermediate_size)
        sums, normed_out, gated_out = map(as_array, (hidden, normed, gated))
        wanted, states = batch.wanted, {}

        def add_and_norm(scale: Any) -> torch.Tensor:
            loops.add_and_norm(threads, sums, as_array(update), scale, epsilon, normed_out)
            return normed

        last = depth if request.logits else max(request.layers)
        for number, layer in enumerate(self._layers[:last], 1):
            projected = layer.query_key_value(add_and_norm(layer.attention_norm))
            if number - 1 in request.layers:
                states[number - 1] = torch.from_numpy(sums[wanted])
            attention.store(number - 1, as_array(projected), layer.head_norms)
            if number == last:  # The other tokens have now left all that later ones need of them.
                attention.keep_only(wanted)
                sums, normed, gated = sums[wanted], normed[: len(wanted)], gated[: len(wanted)]
                normed_out, gated_out = as_array(normed), as_array(gated)
                if not len(wanted):
                    return Outputs(torch.empty(0), [torch.empty(0) for _ in request.layers])
            update = layer.attention_output(attention.attend(number - 1))
            loops.swiglu(threads, as_array(layer.gate_up(add_and_norm(layer.mlp_norm))), gated_out)
            update = layer.down(gated)
        add_and_norm(self._final_norm)
        states[last] = normed if last == depth else torch.from_numpy(sums)
        logits = self._model.lm_head(normed[None])[0] if request.logits else torch.empty(0)
        return Outputs(logits, [states[layer] for layer in request.layers])


def _scale(norm: nn.Module) -> Any:
    return norm.get_parameter("weight").detach().float().numpy()
