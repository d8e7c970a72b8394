"""How well a model's doubt orders the rows."""

import numpy as np

from models.metrics.scored import ratio
from models.metrics.sums import Array, Floats


def risk_curve(confidence: Floats, wrong: Array, weights: Floats) -> tuple[Floats, Floats]:
    """The weights in order of falling confidence, and the error rate of the rows up to each.

    All are [rows]. An axis may come first, in all or in the weights alone. Rows of equal confidence share
    their errors.
    """
    order = np.argsort(-confidence, axis=-1, kind="stable")
    is_new = np.diff(np.take_along_axis(confidence, order, -1), axis=-1, prepend=np.inf) != 0
    wrong = np.take_along_axis(wrong, order, -1)
    if weights.ndim > order.ndim:
        order, is_new = order[None], np.tile(is_new, len(weights))
    weights, ties = np.take_along_axis(weights, order, -1), np.cumsum(is_new) - 1
    errors = ratio(np.bincount(ties, (weights * wrong).ravel()), np.bincount(ties, weights.ravel()))
    return weights, ratio(
        np.cumsum(weights * errors[ties].reshape(weights.shape), -1), np.cumsum(weights, -1)
    )


def weights_below(values: Floats, others: Floats, weights: Floats) -> Floats:
    """For each value, the weight of the others that are lower. An equal one counts half."""
    order = np.argsort(others, kind="stable")
    held = np.cumsum(np.append(0.0, weights[order]))
    lower, not_higher = (np.searchsorted(others[order], values, side) for side in ("left", "right"))
    return np.asarray((held[lower] + held[not_higher]) / 2)
