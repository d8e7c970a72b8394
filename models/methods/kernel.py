"""Kernel ridge regression on unit vectors, which lets a class have several centres."""

import math

import torch
from torch import Tensor, nn

from models.blocks import total
from models.settings.config import KERNEL_ANCHORS

SHARPNESS, RIDGE = 3.0, 0.1
_JITTER = 1e-6


def _kernel(rows: Tensor, anchors: Tensor) -> Tensor:
    return (rows @ anchors.T).sub_(1).mul_(SHARPNESS).exp_()


class KernelRidge(nn.Module):
    """k(h, anchors) α, with k(a, b) = exp(SHARPNESS · (a·b − 1)) and α = (K + RIDGE / weights)⁻¹ targets."""

    anchors: Tensor
    coefficients: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("anchors", torch.empty(0))
        self.register_buffer("coefficients", torch.empty(0))

    def forward(self, h: Tensor) -> Tensor:
        return _kernel(h, self.anchors) @ self.coefficients

    def solve(self, h: Tensor, targets: Tensor, weights: Tensor) -> None:
        """h: [rows, size]; targets: [rows, classes]; weights: [rows]. Many rows take Nyström's method."""
        self.anchors = h
        if len(h) > KERNEL_ANCHORS:
            # Every class gives its first row before any gives its second, so that rare ones have anchors too.
            ranks = (targets.cumsum(0) * targets).sum(1)
            self.anchors = h[ranks.argsort(stable=True)[:KERNEL_ANCHORS]]
        anchors, targets = self.anchors.double(), targets.double()
        gram = _kernel(anchors, anchors)
        if len(h) <= KERNEL_ANCHORS:
            gram.diagonal().add_(RIDGE / weights.double())
        else:
            gram, moments = RIDGE * gram, []
            for rows, own, shares in zip(
                *(part.split(KERNEL_ANCHORS) for part in (h, targets, weights)), strict=True
            ):
                similar = _kernel(rows, self.anchors).double()
                weighted = similar.T * shares
                gram.addmm_(weighted, similar)
                moments.append(weighted @ own)
            targets = total(moments)
            # Repeated texts give equal anchors.
            gram.diagonal().add_(_JITTER * math.sqrt(len(h)))
        self.coefficients = torch.cholesky_solve(targets, torch.linalg.cholesky(gram)).float().contiguous()
