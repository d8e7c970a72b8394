"""MPNet's attention bias, which depends on how far a key stands from its query (Song et al., 2020)."""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn

_EXACT, _BUCKETS_A_SIDE, _FARTHEST = 8, 16, 128
"""Distances below 8 have a bucket each. The other buckets grow geometrically, up to a distance of 128."""


@lru_cache(maxsize=256)
def _buckets(width: int, device: torch.device) -> Tensor:
    """[queries, keys]"""
    ahead = torch.arange(width) - torch.arange(width)[:, None]
    distance = ahead.abs()
    growth = torch.log(distance.clamp(min=_EXACT).float() / _EXACT) / math.log(_FARTHEST / _EXACT)
    far = (_EXACT + (growth * (_BUCKETS_A_SIDE - _EXACT)).long()).clamp(max=_BUCKETS_A_SIDE - 1)
    buckets = torch.where(distance < _EXACT, distance, far) + _BUCKETS_A_SIDE * (ahead > 0)
    return buckets.to(device, non_blocking=True)


class RelativeBias(nn.Module):
    """One table serves all layers. Distances alone count, so it also serves texts that share a row."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = nn.Parameter(table)

    def forward(self, width: int) -> Tensor:
        """[heads, queries, keys]"""
        buckets = _buckets(width, self.table.device)
        return self.table.T.index_select(1, buckets.flatten()).unflatten(1, buckets.shape)
