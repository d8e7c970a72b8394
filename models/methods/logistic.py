"""Multinomial logistic regression, fitted to its optimum."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_BIAS_PENALTY = 1e-2
"""Too small to matter, except that a class with no rows gets a finite bias."""
_MOST_ITERATIONS = 500


class _Lbfgs(torch.optim.LBFGS):
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """torch's own imports its compiler, which takes a worker over a second."""
        self.param_groups.append(self.defaults | param_group)


def fit_logistic(x: Tensor, labels: Tensor, offset: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Minimises Σ cross-entropy(x Wᵀ + b + offset) + penalty ‖W‖² / 2 by L-BFGS. Gives W and b.

    x: [rows, size]; labels: [rows]; offset: [rows, classes].
    """
    (rows, _), classes = x.shape, offset.shape[1]
    mean = x.mean(0)
    variances, basis = _principal_axes(x - mean)
    # Along these axes, so scaled, the loss curves about equally every way, and few iterations are needed.
    penalties = functional.pad(torch.full_like(variances, penalty), (0, 1), value=_BIAS_PENALTY) / rows
    scale = (functional.pad(variances, (0, 1), value=1.0) / (2 * classes) + penalties).rsqrt()
    inputs = functional.pad((x - mean) @ basis, (0, 1), value=1.0) * scale
    penalties = (penalties * scale.square())[:, None]
    targets = functional.one_hot(labels, classes)
    theta = x.new_zeros(inputs.shape[1], classes)

    def loss_and_gradient() -> Tensor:
        log_p = torch.addmm(offset, inputs, theta).log_softmax(1)
        theta.grad = torch.addmm(penalties * theta, inputs.T, log_p.exp() - targets, alpha=1 / rows)
        return functional.nll_loss(log_p.double(), labels) + (penalties * theta.square()).double().sum() / 2

    _Lbfgs(
        [theta],
        max_iter=_MOST_ITERATIONS,
        history_size=10,
        tolerance_grad=1e-5,
        tolerance_change=1e-8,
        line_search_fn="strong_wolfe",
    ).step(loss_and_gradient)
    solution = theta * scale[:, None]
    weight = (basis @ solution[:-1]).T
    return weight, solution[-1] - weight @ mean


def _principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The variances along the axes that the rows span, and those axes as columns. The optimum lies there."""
    rows, size = centred.shape
    if rows >= size:
        squares, axes = torch.linalg.eigh(centred.T @ centred)
        return squares.clamp(min=0) / rows, axes
    wide = centred.double()
    squares, mixtures = torch.linalg.eigh(wide @ wide.T)
    spanned = squares > 1e-10 * squares[-1].clamp(min=1e-20)
    axes = wide.T @ (mixtures[:, spanned] * squares[spanned].rsqrt())
    return (squares[spanned] / rows).float(), axes.float()
