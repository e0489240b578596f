"""Linear layers on oneDNN, which torch ships and reaches only by private names.

They are tried when a model loads. If they are missing, raise or disagree with the stock layers,
the model keeps the stock layers.
"""

from collections.abc import Callable, MutableMapping, Sequence
from typing import cast

import psutil
import torch
from torch import nn
from torch.utils.weak import WeakTensorKeyDictionary

from ensprompt_chains.models.huggingface.inspection import version_of
from ensprompt_chains.models.huggingface.paging import page_out
from ensprompt_chains.models.huggingface.probe import agrees

TYPICAL_ROWS = 64

Product = Callable[[torch.Tensor], torch.Tensor]

# Kept outside the layers, since a packed tensor cannot be copied or saved. Each is held with
# the version of the weights that it was made from, as training changes them in place.
_packed: MutableMapping[torch.Tensor, tuple[int, Product]] = WeakTensorKeyDictionary()


def has_fast_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 itself. Others convert it, and are faster in float32."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def can_pack(layers: Sequence[nn.Linear]) -> bool:
    """Whether the CPU suits oneDNN, and memory has room for a second copy of the weights."""
    return bool(
        layers
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and all(_packable(layer.weight) for layer in layers)
        and sum(layer.weight.nbytes for layer in layers) < psutil.virtual_memory().available / 2
        and _packing_works(layers[0])
    )


def packed_product(*layers: nn.Linear) -> Product:
    """The layers' outputs side by side, from one product on oneDNN.

    PyTorch rearranges the weights in every call, and oneDNN can keep them rearranged.
    """
    onednn, is_one = torch.ops.mkldnn, len(layers) == 1
    weight = layers[0].weight if is_one else torch.cat([layer.weight for layer in layers])
    packed = onednn._reorder_linear_weight(weight.detach(), TYPICAL_ROWS)
    biases: list[torch.Tensor] = [layer.bias for layer in layers]
    bias = biases[0] if is_one or biases[0] is None else torch.cat(biases)
    for layer in layers:
        page_out(layer.weight)

    def product(input: torch.Tensor) -> torch.Tensor:
        # oneDNN sums a lone row in another order, and a reply would then depend on its batch.
        is_lone = input.shape[:-1] in ((1,), (1, 1))
        rows = torch.cat([input, input]) if is_lone else input
        output: torch.Tensor = onednn._linear_pointwise(rows, packed, bias, "none", [], "")
        return output[:1] if is_lone else output

    return product


def pack_linear_layers(model: nn.Module) -> None:
    """Run linear layers on oneDNN, where `can_pack`."""
    kinds = (nn.Linear, _PackedLinear)  # A subclass may compute something else.
    layers = [cast(nn.Linear, module) for module in model.modules() if type(module) in kinds]
    is_faster = can_pack(layers)
    for layer in layers:
        layer.__class__ = _PackedLinear if is_faster else nn.Linear


def forget_packed_weights(model: nn.Module) -> None:
    for weight in model.parameters():
        _packed.pop(weight, None)


def _packable(weight: torch.Tensor) -> bool:
    is_supported = weight.is_cpu and weight.dtype in (torch.float32, torch.bfloat16)
    return is_supported and bool(torch.backends.mkldnn.enabled)


@torch.inference_mode()
def _packing_works(layer: nn.Linear) -> bool:
    sample = layer.weight[:2].clone()
    expected = nn.Linear.forward(layer, sample)
    return agrees(lambda: packed_product(layer)(sample), expected)


class _PackedLinear(nn.Linear):
    """Outside inference mode, as in training or stock `generate`, this is a plain layer."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        if not (torch.is_inference_mode_enabled() and _packable(weight)):
            return super().forward(input)
        version = version_of(weight)
        if (packed := _packed.get(weight)) is None or packed[0] != version:
            packed = _packed[weight] = version, packed_product(self)
        return packed[1](input)
