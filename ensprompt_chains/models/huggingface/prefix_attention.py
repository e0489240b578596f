"""Attention on a CPU that reads a batch's shared prefix once, for models that are not fused."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ensprompt_chains.models.huggingface.inspection import attention_of

SHARED_PREFIX_ATTENTION = "shared_prefix_sdpa"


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
