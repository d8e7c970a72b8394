"""Standardised features."""

import torch
from torch import Tensor, nn

from models.blocks import BLOCK_ROWS, total
from models.head import Context, Sample

_FLOOR = 0.01
"""This share of the median variance is added to each, or a feature nearly constant in few rows explodes."""


class Standardizer(nn.Module):
    """(x − mean) / sd over the training rows. With `standardize: false` it changes nothing."""

    mean: Tensor
    scale: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._on = getattr(context.settings, "standardize", True)
        self.register_buffer("mean", torch.zeros(context.views, context.size))
        self.register_buffer("scale", torch.ones(context.views, context.size))

    def prepare(self, sample: Sample) -> None:
        if self._on:
            self.mean = sample.train.mean(0)
            squares = ((block - self.mean).square().sum(0) for block in sample.train.split(BLOCK_ROWS))
            variance = total(squares) / len(sample.train)
            variance = variance + _FLOOR * variance.median()
            self.scale = torch.where(variance > 1e-12, variance.rsqrt(), 1.0)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.scale if self._on else x
