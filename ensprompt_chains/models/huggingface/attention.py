"""Attention to a stem: a prefix that every row of a batch shares, held and read only once.

Softmax attention over two spans is a weighted mean of the attention over each. So the queries
of all rows meet the stem in one large product, and each row's cache holds only its own tokens.
"""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

STEM_ATTENTION = "stem_sdpa"

# The kernel behind the public function. It also gives the log of the softmax's denominator.
_attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    stem: Sequence[torch.Tensor] = (),
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """Without a stem, this is the stock `sdpa` attention."""
    if not stem:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    rows, heads, new, features = query.shape
    _, groups, columns, _ = key.shape
    scale = kwargs.get("scaling")
    # Query heads that share a key head become more queries of that head.
    query = query.reshape(rows, groups, -1, features)

    if attention_mask is None:
        attention_mask = torch.ones(new, columns, dtype=torch.bool).tril(columns - new)
    bias = torch.where(attention_mask, 0, torch.finfo(query.dtype).min).tile(heads // groups, 1)
    own, own_weight = _attend(query, key, value, attn_mask=bias, scale=scale)

    stem_key, stem_value = stem[2 * module.layer_idx : 2 * module.layer_idx + 2]
    pooled = query.transpose(0, 1).reshape(1, groups, -1, features)
    shared, shared_weight = (
        part[0].unflatten(1, (rows, -1)).transpose(0, 1)
        for part in _attend(pooled, stem_key[None], stem_value[None], scale=scale)
    )

    output = own.lerp(shared, (shared_weight - own_weight).sigmoid()[..., None])
    return output.reshape(rows, heads, new, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(STEM_ATTENTION, _attention)
AttentionMaskInterface.register(STEM_ATTENTION, sdpa_mask)
