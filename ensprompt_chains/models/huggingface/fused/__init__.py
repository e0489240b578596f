"""Llama-style decoders on x86 CPUs, in a few compiled loops and matrix products a layer.

The other modules here import numba, which takes half a second, so they load only in `fuse`.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import nn

from ensprompt_chains.models.huggingface.inspection import attention_of, customizations, windows_of
from ensprompt_chains.models.huggingface.linear import can_pack
from ensprompt_chains.models.huggingface.passes import Decoder
from ensprompt_chains.models.huggingface.prefix_attention import SHARED_PREFIX_ATTENTION

_CLASSES = [f"{family}ForCausalLM" for family in ("Llama", "Mistral", "Qwen2", "Qwen3")]


def fuse(model: Any) -> Decoder | None:
    """The model's layers fused, if the model and the machine allow it."""
    if type(model).__name__ not in _CLASSES or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return None
    linear_layers = [one for one in model.model.layers.modules() if isinstance(one, nn.Linear)]
    try:
        if not (_is_as_defined(model) and can_pack(linear_layers)):
            return None
        from ensprompt_chains.models.huggingface.fused.decoder import FusedDecoder

        return FusedDecoder(model)
    except Exception:  # numba may be missing, or torch may be built without OpenMP.
        return None


def _is_as_defined(model: Any) -> bool:
    """Whether the layers are what transformers makes of the configuration, and no more.

    The compiled loops check no bounds, so a pruned or widened layer must never reach them.
    """
    decoder, config = model.model, model.config
    if any(map(customizations, [model, decoder, decoder.norm, *decoder.layers.modules()])):
        return False
    with torch.device("meta"):
        stock = type(decoder.layers[0])(deepcopy(config), 0)
    return (
        attention_of(model) in ("sdpa", SHARED_PREFIX_ATTENTION)
        and config.hidden_act == "silu"
        and len(windows_of(model)) == 1
        and all(_shapes(layer) == _shapes(stock) for layer in decoder.layers)
        and _shapes(decoder.norm) == _shapes(stock.input_layernorm)
    )


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: one.shape for name, one in module.named_parameters()}
