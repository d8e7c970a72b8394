"""The loss terms, as functions of tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def classification(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Cross-entropy, averaged over indices and rows. logits: [indices, rows, classes]; labels: [rows]."""
    return functional.cross_entropy(
        logits.flatten(0, 1), labels.expand(len(logits), -1).flatten(), label_smoothing=smoothing
    )


class _Orth(torch.autograd.Function):
    """The gradient is 4 (W Wᵀ − I) W: one product, where autograd would take two."""

    @staticmethod
    def forward(ctx: Any, w: Tensor) -> Tensor:
        excess = w @ w.T
        excess.diagonal().sub_(1)
        ctx.save_for_backward(w, excess)
        return excess.square().sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        w, excess = ctx.saved_tensors
        return (4 * gradients[0] * excess) @ w


def orth(w: Tensor) -> Tensor:
    """‖G − I‖², where G is the Gram matrix of the smaller side of W: [K, d]."""
    return _Orth.apply(w if w.shape[0] <= w.shape[1] else w.T)


def ratio(s: Tensor) -> Tensor:
    """Σ_k (‖S_k‖² − 1)². S: [K, d]."""
    return (s.square().sum(1) - 1).square().sum()


def exact_ratio(r: Tensor) -> Tensor:
    """The mean over rows of Σ_k (R_k − 1/K)². R: [..., K]."""
    return (r - 1 / r.shape[-1]).square().sum(-1).mean()


def metric(distances: Tensor, anchors: Tensor) -> Tensor:
    """Cross-entropy of softmax(−distance). distances: [rows, anchors]; anchors: [rows], the right ones."""
    return functional.cross_entropy(-distances, anchors)
