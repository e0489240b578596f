"""Faster attention and linear layers for CPUs. Every private name of torch that we use is here.

Each kernel is tried when a model loads. If it is missing, raises or disagrees with the stock
code, the model keeps the stock code.
"""

import ctypes
import mmap
import sys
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
_MADV_PAGEOUT = 21
# A small model is not worth reading from disk twice.
_MIN_PAGED_OUT = 2**23
_STOCK_MODULES = ("torch.nn.modules.", "transformers.models.", "transformers.activations")

Product = Callable[[torch.Tensor], torch.Tensor]

# Kept outside the layers, since a packed tensor cannot be copied or saved. Each is held with
# the version of the weights that it was made from, as training changes them in place.
_packed: MutableMapping[torch.Tensor, tuple[int, Product]] = WeakTensorKeyDictionary()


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
        model.device.type == "cpu"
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
    attention_mask: torch.Tensor,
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
    groups = key.shape[1]
    scale = kwargs.get("scaling")
    # Query heads that share a key head become more queries of that head.
    query = query.reshape(rows, groups, -1, features)

    bias = attention_mask.tile(heads // groups, 1)
    own, own_weight = attend(query, key, value, attn_mask=bias, scale=scale)

    prefix_key, prefix_value = shared_prefix[2 * module.layer_idx : 2 * module.layer_idx + 2]
    pooled = query.transpose(0, 1).reshape(1, groups, -1, features)
    shared, shared_weight = (
        part[0].unflatten(1, (rows, -1)).transpose(0, 1)
        for part in attend(pooled, prefix_key, prefix_value, scale=scale)
    )

    output = own.lerp(shared, (shared_weight - own_weight).sigmoid()[..., None].to(own.dtype))
    return output.reshape(rows, heads, new, -1).transpose(1, 2).contiguous(), None


def has_fast_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 itself. Others convert it, and are faster in float32."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def is_customized(module: nn.Module) -> bool:
    """Whether hooks or someone else's code may change what the module computes."""
    origin = type(module).__module__
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or "forward" in vars(module)
        or not (origin == __name__ or origin.startswith(_STOCK_MODULES))
    )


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

    PyTorch rearranges the weights in every call. oneDNN, which it ships, can keep them
    rearranged. The arithmetic is the same.
    """
    onednn, is_one = torch.ops.mkldnn, len(layers) == 1
    weight = layers[0].weight if is_one else torch.cat([layer.weight for layer in layers])
    packed = onednn._reorder_linear_weight(weight.detach(), TYPICAL_ROWS)
    biases = [layer.bias for layer in layers]
    bias = biases[0] if is_one or biases[0] is None else torch.cat(biases)
    for layer in layers:
        page_out(layer.weight)

    def product(input: torch.Tensor) -> torch.Tensor:
        # oneDNN sums a lone row in another order, and a reply would then depend on its batch.
        if input.shape[:-1] == (1,):
            return product(torch.cat([input, input]))[:1]
        return cast(torch.Tensor, onednn._linear_pointwise(input, packed, bias, "none", [], ""))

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


def version_of(tensor: torch.Tensor) -> int:
    """How often it was changed in place, other than through `.data`."""
    return 0 if tensor.is_inference() else getattr(tensor, "_version", 0)


def _packable(weight: torch.Tensor) -> bool:
    is_supported = weight.is_cpu and weight.dtype in (torch.float32, torch.bfloat16)
    return is_supported and bool(torch.backends.mkldnn.enabled)


@torch.inference_mode()
def _packing_works(layer: nn.Linear) -> bool:
    sample = layer.weight[:2].clone()
    expected = nn.Linear.forward(layer, sample)
    return agrees(lambda: packed_product(layer)(sample), expected)


def page_out(weight: torch.Tensor) -> None:
    """Let Linux drop the pages that mirror the checkpoint's file. Any use reads them in again."""
    if sys.platform == "linux" and weight.is_cpu and weight.nbytes >= _MIN_PAGED_OUT:
        start = weight.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        length = weight.data_ptr() + weight.nbytes - start
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_PAGEOUT)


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
