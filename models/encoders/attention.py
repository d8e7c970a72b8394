"""Attention, by torch's fused kernels or written out."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_EXACT, _BUCKETS_A_SIDE, _FARTHEST = 8, 16, 128
"""MPNet's distances below 8 have a bucket each. The others grow geometrically, up to a distance of 128."""


def attention(joint: Tensor, heads: int, bias: Tensor | None, kept: Tensor | None) -> Tensor:
    """[rows, positions, size], from queries, keys and values side by side. `kept` is a dropout mask."""
    parts = joint.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    query, key, value = parts if kept is None else parts.contiguous()
    if kept is None:
        return fused_attention(query, key, value, bias).transpose(1, 2).flatten(2)
    return attention_keeping(query, key, value, bias, kept).transpose(1, 2).flatten(2)


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, **options: Any
) -> Tensor:
    """Torch's, but in full precision on a CPU: in half, its kernel may vary with the batch's size."""
    if not query.is_cpu:
        return functional.scaled_dot_product_attention(query, key, value, attn_mask, **options)
    mask = attn_mask.float() if attn_mask is not None and attn_mask.is_floating_point() else attn_mask
    with torch.autocast("cpu", enabled=False):
        return functional.scaled_dot_product_attention(
            query.float(), key.float(), value.float(), mask, **options
        )


def attention_keeping(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, kept: Tensor, scale: float | None = None
) -> Tensor:
    """(softmax(scale · Q Kᵀ + bias) ⊙ kept) V, for a dropout mask that the fused kernels cannot be given.

    Q, K, V and the result are [rows, heads, positions, size]; `kept` is [rows, heads, positions, positions].
    """
    dtype, scale = kept.dtype, scale or query.shape[-1] ** -0.5
    # Autocast would give the weights in full precision, only to cast them back.
    with torch.autocast(query.device.type, enabled=False):
        scores = query.to(dtype) @ key.to(dtype).mT
        scores = scores * scale if bias is None else torch.add(as_bias(bias, dtype), scores, alpha=scale)
        weights = scores.softmax(-1) * kept
        if dtype == torch.float16:
            # A gradient times another text's value may overflow, and a weight of 0 would make NaN of that.
            # This changes no weight, but passes no gradient back through those of 0.
            weights = weights.relu_()
        return weights @ value.to(dtype)


def as_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """What to add to the scores, given either that or where attention is allowed."""
    # Finite, even with a score added: a window over padding allows nothing, and must not give NaN.
    forbidden = torch.finfo(dtype).min / 2
    if mask.dtype == torch.bool:
        return torch.full_like(mask, forbidden, dtype=dtype).masked_fill_(mask, 0.0)
    return mask if mask.dtype == dtype else mask.clamp(min=forbidden).to(dtype)


@lru_cache(maxsize=256)
def distance_buckets(width: int, device: torch.device) -> Tensor:
    """[queries, keys]: the row of MPNet's table of biases (Song et al., 2020) for each pair of places."""
    ahead = torch.arange(width) - torch.arange(width)[:, None]
    distance = ahead.abs()
    growth = torch.log(distance.clamp(min=_EXACT).float() / _EXACT) / math.log(_FARTHEST / _EXACT)
    far = (_EXACT + (growth * (_BUCKETS_A_SIDE - _EXACT)).long()).clamp(max=_BUCKETS_A_SIDE - 1)
    buckets = torch.where(distance < _EXACT, distance, far) + _BUCKETS_A_SIDE * (ahead > 0)
    return buckets.to(device, non_blocking=True)
