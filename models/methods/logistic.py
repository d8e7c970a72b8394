"""Logistic regression, fitted to its optimum: multinomial, or one for each label."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from models.blocks import BLOCK_ROWS, total
from models.lifting import outside_vmap
from models.methods.lbfgs import minimise
from models.targets import ONE_CLASS, Target

_BIAS_PENALTY = 1e-2
"""Too small to matter, except that a class with no rows gets a finite bias."""
_TOLERANCE = 1e-6


@outside_vmap
def fit_logistic(
    x: Tensor,
    origin: Tensor,
    units: Tensor,
    labels: Tensor,
    offset: Tensor,
    penalty: float | Tensor,
    balanced: bool = False,
    target: Target = ONE_CLASS,
) -> tuple[Tensor, Tensor]:
    """Minimises Σ cross-entropy(h Wᵀ + b + offset) + penalty ‖W‖² / 2 by L-BFGS. Gives W and b.

    h = (x − origin) · units is made a block at a time, so the fit holds only one more matrix of x's size.
    x: [rows, size]; origin and units: [1, size]; offset: [rows, classes].
    With `balanced`, every class has the same weight in the sum.
    """
    *trials, rows, classes = offset.shape
    mean = total(((block - origin) * units).sum(-2, keepdim=True) for block in x.split(BLOCK_ROWS, -2)) / rows

    def centred() -> Iterator[Tensor]:
        return ((block - origin).mul_(units).sub_(mean) for block in x.split(BLOCK_ROWS, -2))

    variances, basis = _principal_axes(centred(), rows, x.shape[-1])
    each = torch.ones_like(variances) * (penalty[..., None, None] if isinstance(penalty, Tensor) else penalty)
    penalties = functional.pad(each, (0, 1), value=_BIAS_PENALTY) / rows
    # Along these axes, so scaled, the loss curves about equally every way, and few iterations are needed.
    scale = (functional.pad(variances, (0, 1), value=1.0) / (2 * classes) + penalties).rsqrt()
    penalties = penalties * scale.square()
    inputs = x.new_ones(*trials, rows, scale.shape[-1])
    for own, block in zip(inputs.split(BLOCK_ROWS, -2), centred(), strict=True):
        own[..., :-1] = block @ basis
    inputs *= scale
    # Classes come before rows: a softmax over a short last axis is slow on a CPU.
    offset = offset.mT.contiguous()
    targets = target.indicators(labels, offset)
    weights = (
        target.balanced_weights(targets).reshape(*trials, rows, -1).mT if balanced else targets[..., :0, :]
    )
    blocks = list(
        zip(
            inputs.split(BLOCK_ROWS, -2),
            weights.split(BLOCK_ROWS, -1),
            offset.split(BLOCK_ROWS, -1),
            targets.split(BLOCK_ROWS, -1),
            strict=True,
        )
    )

    def gradient_at(flat: Tensor) -> Tensor:
        theta = flat.view(*trials, classes, -1)

        def of_block(own: Tensor, counted: Tensor, shift: Tensor, right: Tensor) -> Tensor:
            errors = target.probabilities(theta @ own.mT + shift, -2) - right
            return (errors * counted if balanced else errors) @ own

        summed = total(of_block(*block) for block in blocks)
        return torch.add(penalties * theta, summed, alpha=1 / rows).view_as(flat)

    start = x.new_zeros(*trials, 1, classes * inputs.shape[-1])
    solution = minimise(gradient_at, start, _TOLERANCE).view(*trials, classes, -1) * scale
    weight = solution[..., :-1] @ basis.mT
    return weight, solution[..., -1] - (weight @ mean.mT)[..., 0]


def _principal_axes(centred: Iterator[Tensor], rows: int, size: int) -> tuple[Tensor, Tensor]:
    """The variances along the axes that these blocks of rows span, [1, axes], and those axes as columns.

    The optimum lies there. An axis that the rows do not span is given as zeros.
    """
    if rows >= size:
        squares, axes = torch.linalg.eigh(total(block.mT @ block for block in centred))
        return squares.clamp(min=0)[..., None, :] / rows, axes
    wide = torch.cat(list(centred), -2).double()
    squares, mixtures = torch.linalg.eigh(wide @ wide.mT)
    squares = squares[..., None, :]
    spanned = squares > 1e-10 * squares[..., -1:].clamp(min=1e-20)
    axes = wide.mT @ (mixtures * torch.where(spanned, squares.rsqrt(), 0.0))
    return (squares * spanned / rows).float(), axes.float()
