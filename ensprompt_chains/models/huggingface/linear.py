"""Faster float32 linear layers on x86 CPUs.

PyTorch sends these to MKL, which rearranges the weights in every call. oneDNN, which it also
ships, can keep them rearranged. The arithmetic is the same, in float32 throughout.
"""

from collections.abc import MutableMapping
from typing import cast

import psutil
import torch
from torch import nn
from torch.utils.weak import WeakTensorKeyDictionary

TYPICAL_ROWS = 64

# Kept outside the layers, since a packed tensor cannot be copied or saved. Each is held with
# the version of the weights that it was made from, as training changes them in place.
_packed: MutableMapping[torch.Tensor, tuple[int, torch.Tensor]] = WeakTensorKeyDictionary()


def pack_linear_layers(model: nn.Module) -> None:
    """Speed the model up if the CPU allows, and memory has room for a second copy of it."""
    layers = [module for module in model.modules() if type(module) is nn.Linear]
    if (
        torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and all(_packable(layer.weight) for layer in layers)
        and sum(layer.weight.nbytes for layer in layers) < psutil.virtual_memory().available / 4
    ):
        for layer in layers:
            layer.__class__ = _PackedLinear


def _packable(weight: torch.Tensor) -> bool:
    return bool(torch.backends.mkldnn.enabled) and weight.is_cpu and weight.dtype == torch.float32


class _PackedLinear(nn.Linear):
    """Outside inference mode, as in training or stock `generate`, this is a plain layer."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        if not (torch.is_inference_mode_enabled() and _packable(weight)):
            return super().forward(input)
        onednn = torch.ops.mkldnn
        version = 0 if weight.is_inference() else weight._version
        if (packed := _packed.get(weight)) is None or packed[0] != version:
            packed = _packed[weight] = version, onednn._reorder_linear_weight(weight, TYPICAL_ROWS)
        output = onednn._linear_pointwise(input, packed[1], self.bias, "none", [], "")
        return cast(torch.Tensor, output)
