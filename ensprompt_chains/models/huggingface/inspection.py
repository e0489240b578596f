"""Reads what transformers and torch keep private: how a model is set up, and what a user added."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

_STOCK_CODE = (
    "torch.nn.modules.",
    "transformers.activations",
    "transformers.models.",
    "transformers.utils.output_capturing",
    f"{__package__}.",
)
# PEFT switches adapters by these attributes, and leaves the modules in place.
_ADAPTER_SWITCHES = ("_active_adapter", "_disable_adapters")


def attention_of(model: PreTrainedModel) -> str | None:
    """The name of the model's attention function, for which transformers has no public getter."""
    return getattr(model.config.get_text_config(), "_attn_implementation", None)


def windows_of(model: PreTrainedModel) -> dict[str, int | None]:
    """Each kind of attention layer that the model has, and its sliding window if it has one."""
    config = model.config.get_text_config()
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"]
    return {kind: window if kind == "sliding_attention" else None for kind in kinds}


def customizations(module: nn.Module) -> list[object]:
    """The hooks, classes and methods of a user's that may change what the module computes."""
    # Our own hooks only watch, as do those that transformers leaves to record outputs.
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    found: list[object] = [code for code in [type(module), *hooks] if not _is_stock(code)]
    own = vars(module)
    if "forward" in own:
        found.append(own["forward"])
    return found + [repr(own[name]) for name in _ADAPTER_SWITCHES if name in own]


def setup_of(model: PreTrainedModel) -> tuple[object, ...]:
    """All but the weights that decides how a model is run, and the keys and values that it gives.

    The embedding and the head are called on every path, so their hooks are left out.
    """
    ends = model.get_input_embeddings(), model.get_output_embeddings()  # type: ignore[no-untyped-call]
    modules = [(type(one), one not in ends and customizations(one)) for one in model.modules()]
    return model.device, model.dtype, attention_of(model), modules


def version_of(tensor: torch.Tensor) -> int:
    """How often it was changed in place, other than through `.data`."""
    return 0 if tensor.is_inference() else getattr(tensor, "_version", 0)


def _is_stock(code: Any) -> bool:
    return (getattr(code, "__module__", None) or "").startswith(_STOCK_CODE)
