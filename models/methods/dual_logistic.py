"""scikit-learn's logistic regression on sparse rows, in memory that grows with rows × classes alone.

The best weights are a mixture of the rows, W = Xᵀ α, so only α is sought and kept.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

CERTAIN = 20.0
"""The logit of a label that all training rows have, or none."""
_TOLERANCE, _MOST_ITERATIONS = 1e-4, 1000
"""The fit ends once the gradient's length has shrunk to this share."""
_CLASSES_AT_ONCE = 64

Matrix = NDArray[Any]


def through(x: Any, rows: Any, mixtures: Matrix) -> Matrix:
    """x rowsᵀ mixtures. W is only ever there for a few classes."""
    blocks = (mixtures[:, at : at + _CLASSES_AT_ONCE] for at in range(0, mixtures.shape[1], _CLASSES_AT_ONCE))
    return np.hstack([x @ (rows.T @ block) for block in blocks])


def fit_dual(
    x: Any, targets: Matrix, weights: Matrix, penalty: float, compete: bool
) -> tuple[Matrix, Matrix]:
    """α and b that minimise Σ weights · cross-entropy(x Wᵀ + b) + penalty ‖W‖² / 2, by conjugate gradients.

    All are float32. `targets` are [rows, classes] of 0 and 1. Classes that `compete` share a softmax.
    """
    link = partial(special.softmax, axis=1) if compete else special.expit
    shares = (weights * targets).sum(0) / weights.sum(0)
    start = (np.log(shares) if compete else special.logit(shares)).clip(-CERTAIN, CERTAIN)
    logits = np.tile(start, (len(targets), 1))
    mixtures, direction, moves, before = (np.zeros_like(logits) for _ in range(4))

    def gradient_at(step: float) -> Matrix:
        """Xᵀ times this is the gradient by W, and its sum that by b."""
        errors = weights * (link(logits + step * moves) - targets)
        return errors + penalty * (mixtures + step * direction)

    def slope_at(step: float) -> float:
        return _dot(gradient_at(step), moves)

    step, sizes = 1.0, list[float]()
    for _ in range(_MOST_ITERATIONS):
        gradient = gradient_at(0.0)
        # What a step along it does to the logits. With centred rows, W and b do not pull at each other.
        effect = _centred(through(x, x, _centred(gradient))) + gradient.mean(0)
        sizes.append(_dot(gradient, effect))
        if sizes[-1] <= _TOLERANCE**2 * sizes[0]:
            break
        kept = max(sizes[-1] - _dot(before, effect), 0.0) / sizes[-2] if sizes[1:] else 0.0  # Polak–Ribière.
        if kept * _dot(gradient, moves) >= sizes[-1] / 2:
            kept = 0.0
        direction, moves, before = kept * direction - _centred(gradient), kept * moves - effect, gradient
        while slope_at(step) < 0:
            step *= 2
        step = optimize.brentq(slope_at, 0.0, step, xtol=1e-300, rtol=0.02)
        mixtures += step * direction
        logits += step * moves
    return mixtures, (logits - through(x, x, mixtures)).mean(0)


def _centred(matrix: Matrix) -> Matrix:
    return matrix - matrix.mean(0, dtype=float).astype(matrix.dtype)


def _dot(one: Matrix, other: Matrix) -> float:
    return float(np.einsum("ij,ij->", one, other, dtype=float))
