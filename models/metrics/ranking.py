"""Scores of how well a model's doubt orders the rows: its own errors last, or unknown classes first."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def risk_curve(confidence: Floats, wrong: NDArray[np.bool_], weights: Floats) -> tuple[Floats, Floats]:
    """The weights in order of falling confidence, and the error rate of the rows up to each.

    All are [rows]; an axis of trials may come first. Rows of equal confidence share their errors.
    """
    order = np.argsort(-confidence, axis=-1, kind="stable")
    confidence, weights = np.take_along_axis(confidence, order, -1), np.take_along_axis(weights, order, -1)
    ties = np.cumsum(np.diff(confidence, axis=-1, prepend=np.inf) != 0) - 1
    errors = np.bincount(ties, (weights * np.take_along_axis(wrong, order, -1)).ravel()) / np.bincount(
        ties, weights.ravel()
    )
    return weights, np.cumsum(weights * errors[ties].reshape(weights.shape), -1) / np.cumsum(weights, -1)


def aurc(confidence: Floats, wrong: NDArray[np.bool_], weights: Floats) -> Floats:
    """The area under the curve of risk against coverage (Geifman et al., 2019). `weights` sum to 1."""
    weights, risks = risk_curve(confidence, wrong, weights)
    return np.asarray((weights * risks).sum(-1))


def shares_below(values: Floats, others: Floats, weights: Floats | None = None) -> Floats:
    """For each value, the weighted share of the others that are lower. An equal one counts half."""
    order = np.argsort(others, kind="stable")
    held = np.cumsum(np.append(0.0, np.ones(len(others)) if weights is None else weights[order]))
    lower, not_higher = (np.searchsorted(others[order], values, side) for side in ("left", "right"))
    return np.asarray((held[lower] + held[not_higher]) / (2 * held[-1]))


def ood_auroc(
    known: Floats, unknown: Floats, known_weights: Floats | None = None, unknown_weights: Floats | None = None
) -> float:
    """The chance that a row of an unknown class has a higher novelty than one of a known class."""
    if np.isnan(known).any() or np.isnan(unknown).any():
        return np.nan
    return float(np.average(shares_below(unknown, known, known_weights), weights=unknown_weights))
