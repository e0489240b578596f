"""Llama-style decoders on x86 CPUs, in a few compiled loops and matrix products a layer.

The other modules here import numba, which takes half a second, so they load only in `fuse`.
"""

from typing import TYPE_CHECKING

import torch
from transformers import PreTrainedModel

from ensprompt_chains.models.huggingface.kernels import attention_of, can_pack, is_customized

if TYPE_CHECKING:
    from ensprompt_chains.models.huggingface.fused.decoder import FusedDecoder

_FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3")


def can_fuse(model: PreTrainedModel) -> bool:
    """Whether the model is one of these families as transformers defines them, on a fit CPU."""
    family = type(model).__name__.removesuffix("ForCausalLM")
    if family not in _FAMILIES or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    decoder, config = model.model, model.config
    parts = [*decoder.layers.modules(), decoder.norm]
    linear_layers = [one for one in parts if isinstance(one, torch.nn.Linear)]
    return (
        attention_of(model) != "eager"
        and config.hidden_act == "silu"
        and "sliding_attention" not in (getattr(config, "layer_types", None) or ())
        and not any(map(is_customized, [model, decoder, *parts]))
        and can_pack(linear_layers)
    )


def fuse(model: PreTrainedModel) -> "FusedDecoder":
    from ensprompt_chains.models.huggingface.fused.decoder import FusedDecoder

    return FusedDecoder(model)
