"""Learned anchors for classes, and the distances to them."""

import math

import torch
from torch import Tensor, nn

from models.head import Context

_START = 0.1
"""The anchors' first distance from the origin, as a share of the ball's radius."""


class EuclideanAnchors(nn.Module):
    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.points = nn.Parameter(torch.randn(count, size) * _START / math.sqrt(size))

    def forward(self, h: Tensor) -> Tensor:
        """[rows, size] to distances [rows, anchors]."""
        return torch.cdist(h, self.points, compute_mode="donot_use_mm_for_euclid_dist")


class PoincareAnchors(nn.Module):
    """In double precision: near the boundary, single precision cannot tell points apart."""

    def __init__(self, count: int, size: int, curvature: float) -> None:
        from models.methods.poincare import Ball, geoopt

        super().__init__()
        self.ball = Ball(curvature)
        start = torch.randn(count, size, dtype=torch.float64) * _START / math.sqrt(size * curvature)
        self.points = geoopt.ManifoldParameter(start, manifold=self.ball)

    def forward(self, h: Tensor) -> Tensor:
        """Tangent vectors at the origin, [rows, size], to distances [rows, anchors]."""
        return self.ball.distances(h, self.points)


def build_anchors(context: Context) -> tuple[EuclideanAnchors | PoincareAnchors, Tensor]:
    """The anchors, and for each fine class the position of its own."""
    settings, labels = context.settings, context.labels
    coarse = settings.anchors == "coarse"
    count = len(labels.coarse_names) if coarse else context.classes
    anchor_of = torch.tensor(labels.coarse_of) if coarse else torch.arange(count)
    if settings.distance == "euclidean":
        return EuclideanAnchors(count, context.size), anchor_of
    return PoincareAnchors(count, context.size, settings.curvature), anchor_of
