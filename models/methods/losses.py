"""The loss terms, as functions of tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from models.lifting import lifted


def classification(
    logits: Tensor, labels: Tensor, smoothing: Tensor | None = None, weights: Tensor | None = None
) -> Tensor:
    """Cross-entropy, averaged over indices and rows.

    logits: [indices, rows, classes]; labels and weights: [rows]. An axis of trials may come first, and gives
    a loss each.
    """
    trials, log_p = labels.shape[:-1], logits.flatten(0, -2).log_softmax(1)
    if weights is not None:
        log_p = log_p * weights.unsqueeze(-2).expand(logits.shape[:-1]).reshape(-1, 1)
    every = labels.unsqueeze(-2).expand(logits.shape[:-1]).flatten()
    loss = functional.nll_loss(log_p, every, reduction="none").view(*trials, -1).mean(-1)
    if smoothing is None:
        return loss
    # A class that is ruled out has no finite log-probability, which must not reach a trial with no smoothing.
    uniform = torch.where(smoothing > 0, log_p.view(*trials, -1).mean(-1), 0.0)
    return (1 - smoothing) * loss - smoothing * uniform


def contrastive(vectors: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """The supervised contrastive loss of Khosla et al.: the mean over rows i that have partners p of
    −mean_p log softmax_{j ≠ i}(cos(i, j) / temperature)_p. vectors: [rows, size]. Partners share a label.
    """
    units = functional.normalize(vectors, dim=1)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_p = (
        (units @ units.T / temperature).masked_fill(itself, torch.finfo(units.dtype).min / 2).log_softmax(1)
    )
    shared = labels == labels[:, None] if labels.ndim == 1 else labels.float() @ labels.float().T > 0
    partners = shared & ~itself
    counts = partners.sum(1)
    return -((log_p * partners).sum(1) / counts.clamp(min=1)).sum() / (counts > 0).sum().clamp(min=1)


def _squared_norm(column: Tensor) -> Tensor:
    return (column.mT @ column)[..., 0, 0].detach()


class _Orth(torch.autograd.Function):
    """The gradient is 4 (W Wᵀ − I) W: one product, where autograd would take two."""

    @staticmethod
    def forward(ctx: Any, w: Tensor) -> Tensor:
        excess = w @ w.mT
        excess.diagonal(0, -2, -1).sub_(1)
        ctx.save_for_backward(w, excess)
        return _squared_norm(excess.flatten(-2)[..., None])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        w, excess = ctx.saved_tensors
        return (4 * gradients[0][..., None, None] * excess) @ w


@lifted
def orth(w: Tensor) -> Tensor:
    """‖G − I‖², where G is the Gram matrix of the smaller side of W: [K, d]."""
    return _Orth.apply(w if w.shape[-2] <= w.shape[-1] else w.mT)


class _Ratio(torch.autograd.Function):
    """The gradient of row k is 4 (‖S_k‖² − 1) S_k: one pass over S, where autograd would take three."""

    @staticmethod
    def forward(ctx: Any, s: Tensor) -> Tensor:
        excess = s.square().sum(-1, keepdim=True) - 1
        ctx.save_for_backward(s, excess)
        return _squared_norm(excess)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        s, excess = ctx.saved_tensors
        return 4 * gradients[0][..., None, None] * excess * s


@lifted
def ratio(s: Tensor) -> Tensor:
    """Σ_k (‖S_k‖² − 1)². S: [K, d]."""
    return _Ratio.apply(s)


def exact_ratio(r: Tensor) -> Tensor:
    """The mean over rows of Σ_k (R_k − 1/K)². R: [..., K]."""
    return (r - 1 / r.shape[-1]).square().sum(-1).mean()


@lifted
def metric(distances: Tensor, anchors: Tensor) -> Tensor:
    """Cross-entropy of softmax(−distance). distances: [rows, anchors]; anchors: [rows], the right ones."""
    return classification(-distances.unsqueeze(-3), anchors)
