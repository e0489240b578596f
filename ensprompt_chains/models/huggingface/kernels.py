"""Faster attention and linear layers for CPUs. Every private name of torch that we use is here.

Each kernel is tried when a model loads. If it is missing, raises or disagrees with the stock
code, the model keeps the stock code.
"""

from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, cast

import psutil
import torch
from torch import nn
from torch.utils.weak import WeakTensorKeyDictionary
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

SHARED_PREFIX_ATTENTION = "shared_prefix_sdpa"
TYPICAL_ROWS = 64

# Kept outside the layers, since a packed tensor cannot be copied or saved. Each is held with
# the version of the weights that it was made from, as training changes them in place.
_packed: MutableMapping[torch.Tensor, tuple[int, torch.Tensor]] = WeakTensorKeyDictionary()


@torch.inference_mode()
def agrees(fast_path: Callable[[], torch.Tensor], expected: torch.Tensor) -> bool:
    """Whether a fast path runs, and gives what the stock code gave but for rounding."""
    tolerance = max(1e-3, 16 * torch.finfo(expected.dtype).eps) * float(expected.abs().max())
    try:
        return torch.allclose(fast_path(), expected, rtol=0, atol=tolerance)
    except Exception:  # A private API can fail in any way.
        return False


def attention_of(model: PreTrainedModel) -> str | None:
    """The name of the model's attention function, for which transformers has no public getter."""
    return getattr(model.config.get_text_config(), "_attn_implementation", None)


def install_shared_prefix_attention(model: PreTrainedModel) -> bool:
    """Let the model's `forward` take a `shared_prefix`, if its device and design allow."""
    AttentionInterface.register(SHARED_PREFIX_ATTENTION, _shared_prefix_attention)
    AttentionMaskInterface.register(SHARED_PREFIX_ATTENTION, ALL_MASK_ATTENTION_FUNCTIONS["sdpa"])
    if (
        (model.device.type, model.dtype) == ("cpu", torch.float32)
        and attention_of(model) == "sdpa"
        and model.is_backend_compatible()  # type: ignore[no-untyped-call]
    ):
        model.set_attn_implementation(SHARED_PREFIX_ATTENTION)
    return attention_of(model) == SHARED_PREFIX_ATTENTION


def _shared_prefix_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    shared_prefix: Sequence[torch.Tensor] = (),
    **kwargs: Any,
) -> Any:
    """Attention for rows that share a prefix, which is stored and read only once.

    Softmax attention over two spans is a weighted mean of the attention over each. So the queries
    of all rows meet the prefix in one large product, and each row's cache holds only its own
    tokens. Without a prefix, this is the stock `sdpa` attention.
    """
    if not shared_prefix:
        return ALL_ATTENTION_FUNCTIONS["sdpa"](module, query, key, value, attention_mask, **kwargs)
    # The kernel behind the public function. It also gives the log of the softmax's denominator.
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    rows, heads, new, features = query.shape
    _, groups, columns, _ = key.shape
    scale = kwargs.get("scaling")
    # Query heads that share a key head become more queries of that head.
    query = query.reshape(rows, groups, -1, features)

    if attention_mask is None:
        attention_mask = torch.ones(new, columns, dtype=torch.bool).tril(columns - new)
    bias = torch.where(attention_mask, 0, torch.finfo(query.dtype).min).tile(heads // groups, 1)
    own, own_weight = attend(query, key, value, attn_mask=bias, scale=scale)

    prefix_key, prefix_value = shared_prefix[2 * module.layer_idx : 2 * module.layer_idx + 2]
    pooled = query.transpose(0, 1).reshape(1, groups, -1, features)
    shared, shared_weight = (
        part[0].unflatten(1, (rows, -1)).transpose(0, 1)
        for part in attend(pooled, prefix_key[None], prefix_value[None], scale=scale)
    )

    output = own.lerp(shared, (shared_weight - own_weight).sigmoid()[..., None])
    return output.reshape(rows, heads, new, -1).transpose(1, 2).contiguous(), None


def pack_linear_layers(model: nn.Module) -> None:
    """Run linear layers on oneDNN, if the CPU allows and memory has room for a second copy.

    PyTorch rearranges the weights in every call. oneDNN, which it ships, can keep them
    rearranged. The arithmetic is the same.
    """
    kinds = (nn.Linear, _PackedLinear)  # A subclass may compute something else.
    layers = [cast(nn.Linear, module) for module in model.modules() if type(module) in kinds]
    is_faster = (
        layers
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and all(_packable(layer.weight) for layer in layers)
        and sum(layer.weight.nbytes for layer in layers) < psutil.virtual_memory().available / 4
        and _packing_works(layers[0])
    )
    for layer in layers:
        layer.__class__ = _PackedLinear if is_faster else nn.Linear


def forget_packed_weights(model: nn.Module) -> None:
    for weight in model.parameters():
        _packed.pop(weight, None)


def version_of(tensor: torch.Tensor) -> int:
    """How often it was changed in place, other than through `.data`."""
    return 0 if tensor.is_inference() else getattr(tensor, "_version", 0)


def _packable(weight: torch.Tensor) -> bool:
    is_supported = weight.is_cpu and weight.dtype in (torch.float32, torch.bfloat16)
    return is_supported and bool(torch.backends.mkldnn.enabled)


@torch.inference_mode()
def _packing_works(layer: nn.Linear) -> bool:
    sample = layer.weight[:2]
    return agrees(lambda: _packed_linear(layer, sample), nn.Linear.forward(layer, sample))


def _packed_linear(layer: nn.Linear, input: torch.Tensor) -> torch.Tensor:
    weight, onednn = layer.weight, torch.ops.mkldnn
    version = version_of(weight)
    if (packed := _packed.get(weight)) is None or packed[0] != version:
        packed = _packed[weight] = version, onednn._reorder_linear_weight(weight, TYPICAL_ROWS)
    output = onednn._linear_pointwise(input, packed[1], layer.bias, "none", [], "")
    return cast(torch.Tensor, output)


class _PackedLinear(nn.Linear):
    """Outside inference mode, as in training or stock `generate`, this is a plain layer."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.is_inference_mode_enabled() and _packable(self.weight):
            return _packed_linear(self, input)
        return super().forward(input)
