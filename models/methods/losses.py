"""The loss terms, as functions of tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from models.lifting import outside_vmap
from models.targets import ONE_CLASS


def contrastive(vectors: Tensor, labels: Tensor, present: Any, temperatures: Tensor) -> Tensor:
    """The supervised contrastive loss of Khosla et al.: the mean over rows i that have partners p of
    −mean_p log softmax_{j ≠ i}(cos(i, j) / temperature)_p. Partners share a label.

    vectors: [trials, rows, size]; present: [trials, rows], false for rows that do not count. Gives [trials].
    """
    units = functional.normalize(vectors, dim=2)
    itself = torch.eye(present.shape[1], dtype=torch.bool, device=labels.device)
    others = present[:, None] & present[..., None] & ~itself
    cosines = units @ units.mT / temperatures[:, None, None]
    log_p = cosines.masked_fill(~others, torch.finfo(units.dtype).min / 2).log_softmax(2)
    shared = (
        labels[:, None] == labels[..., None] if labels.ndim == 2 else labels.float() @ labels.float().mT > 0
    )
    partners = shared & others
    counts = partners.sum(2)
    return -((log_p * partners).sum(2) / counts.clamp(min=1)).sum(1) / (counts > 0).sum(1).clamp(min=1)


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


@outside_vmap
def orth(w: Tensor) -> Tensor:
    """‖G − I‖², where G is the Gram matrix of the smaller side of W: [K, d]."""
    return _Orth.apply(w if w.shape[-2] <= w.shape[-1] else w.mT)


class _Ratio(torch.autograd.Function):
    """The gradient of row k is 4 (‖S_k‖² − 1) S_k: one pass over S, where autograd would take three."""

    @staticmethod
    def forward(ctx: Any, s: Tensor) -> Tensor:
        excess = _squared_norm(s[..., None])[..., None] - 1
        ctx.save_for_backward(s, excess)
        return _squared_norm(excess)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        s, excess = ctx.saved_tensors
        return 4 * gradients[0][..., None, None] * excess * s


@outside_vmap
def ratio(s: Tensor) -> Tensor:
    """Σ_k (‖S_k‖² − 1)². S: [K, d]."""
    return _Ratio.apply(s)


def exact_ratio(r: Tensor) -> Tensor:
    """The mean over rows of Σ_k (R_k − 1/K)². R: [..., K]."""
    return (r - 1 / r.shape[-1]).square().sum(-1).mean()


@outside_vmap
def metric(distances: Tensor, anchors: Tensor) -> Tensor:
    """Cross-entropy of softmax(−distance). distances: [rows, anchors]; anchors: [rows], the right ones."""
    return ONE_CLASS.loss(-distances.unsqueeze(-3), anchors, None, None)
