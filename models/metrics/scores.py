"""Each metric's one formula. Written out, since scikit-learn is slow to import in each worker."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from models.metrics.ranking import risk_curve, weights_below
from models.metrics.scored import Scored, ratio
from models.metrics.sums import Array, Floats, Integers

BINS = 15
_TEMPERATURE_STEPS = 3.0 * 0.5 ** np.arange(9)
"""In powers of two. Together they reach from 1/64 to 64, and end within 1% of the best."""


def mae(rows: Scored) -> Floats:
    return rows.mean(np.abs(np.subtract(*rows.as_numbers())))


def rmse(rows: Scored) -> Floats:
    return np.sqrt(rows.mean(np.square(np.subtract(*rows.as_numbers()))).clip(min=0))


def pearson(rows: Scored) -> Floats:
    return _correlation(rows, *rows.as_numbers())


def spearman(rows: Scored) -> Floats:
    return _correlation(rows, *(_ranks(own, rows.sums.weights) for own in rows.as_numbers()))


def kappa(rows: Scored) -> Floats:
    """Cohen's, with quadratic weights on the classes' positions: 2 cov / (var + var + gap of means²)."""
    covariance, one, other = _moments(rows, rows.labels, rows.predicted)
    return ratio(2 * covariance, one + other + np.square(rows.mean(rows.labels - rows.predicted)))


def _correlation(rows: Scored, x: Array, y: Array) -> Floats:
    """With a constant it is 0, and not undefined."""
    covariance, one, other = _moments(rows, x, y)
    return ratio(covariance, np.sqrt(one) * np.sqrt(other)).clip(-1, 1)


def _moments(rows: Scored, x: Array, y: Array) -> tuple[Floats, Floats, Floats]:
    """The covariance and the two variances. About the median, which leaves a constant exactly zero."""
    x, y = (own - np.median(own, -1, keepdims=True) for own in (x, y))

    def covariance(one: Array, other: Array) -> Floats:
        return rows.mean(one * other) - rows.mean(one) * rows.mean(other)

    return covariance(x, y), covariance(x, x).clip(min=0), covariance(y, y).clip(min=0)


def _ranks(values: Array, weights: Floats) -> Floats:
    """As if each row were repeated by its weight. Equal values share a rank."""
    values, weights = np.broadcast_arrays(values, weights)
    each = zip(np.atleast_2d(values), np.atleast_2d(weights), strict=True)
    return np.reshape([weights_below(own, own, counted) for own, counted in each], values.shape)


def _f1(rows: Scored) -> Floats:
    return ratio(2 * rows.counts.hits, rows.counts.true + rows.counts.called)


def _macro_f1(rows: Scored) -> Floats:
    return ratio(_f1(rows).sum(-1), rows.averaged_classes().sum(-1))


def _weighted_f1(rows: Scored) -> Floats:
    return ratio((_f1(rows) * rows.counts.true).sum(-1), rows.counts.true.sum(-1))


def _micro_f1(rows: Scored) -> Floats:
    hits, true, called = (each.sum(-1) for each in rows.counts)
    return ratio(2 * hits, true + called)


def confidence_bins(confidence: Floats) -> Integers:
    # The lower limit is for a trial that has diverged, whose confidence is no number.
    return (confidence * BINS).astype(np.int64).clip(0, BINS - 1)


def _ece(rows: Scored) -> Floats:
    claimed, came_true = rows.claims()
    gaps = rows.sums.by_kind(confidence_bins(claimed), came_true - claimed, BINS)
    return np.asarray(np.abs(gaps).sum(-1) / (rows.sums.total * claimed.shape[-1]))


def _aurc(rows: Scored) -> Floats:
    """The area under the curve of risk against coverage (Geifman et al., 2019)."""
    weights, risks = risk_curve(rows.confidence, ~rows.right, rows.sums.weights)
    return np.asarray((weights * risks).sum(-1) / weights.sum(-1))


def _auroc(rows: Scored) -> Floats:
    """The mean over the classes that have rows both with and without them. NaN if none has."""
    scores, is_wanted = rows.rankings()
    weights, wins = rows.sums.weights, np.empty(scores.shape)
    for column, (own, wanted) in enumerate(zip(scores.T, is_wanted.T, strict=True)):
        wins[wanted, column] = weights_below(own[wanted], own[~wanted], weights[~wanted])
        wins[~wanted, column] = weights_below(-own[~wanted], -own[wanted], weights[wanted])
    pairs = rows.sums.of_columns(is_wanted) * rows.sums.of_columns(~is_wanted)
    counted = (pairs > 0).sum(-1) * (np.nan if np.isnan(scores).any() else 1)
    return np.asarray(ratio(rows.sums.of_pairs(wins), pairs).sum(-1) / np.where(counted, counted, np.nan))


def _scaled_nll(rows: Scored) -> Floats:
    """The NLL at the temperature that suits these rows best (Ashukha et al., 2020)."""
    odds = rows.log_odds()
    highest = odds.max(0)
    below = odds - highest

    def nlls(power: float) -> Floats:
        return np.asarray((power * highest + np.log(np.exp(power * below).sum(0))).sum(-1))

    def slope(power: float) -> float:
        shares = np.exp(power * below)
        return float(rows.sums.weights @ ((shares * odds).sum(0) / shares.sum(0)).sum(-1))

    power = 1.0
    for step in _TEMPERATURE_STEPS:  # The NLL is convex in the power, so its slope shows the way.
        power *= 2 ** (step if slope(power) < 0 else -step)
    return rows.mean(nlls(power))


def _joint_nll(rows: Scored) -> Floats:
    assert rows.joint_nlls is not None
    return rows.mean(rows.joint_nlls)


@dataclass(frozen=True)
class Formula:
    """Trials, tables, intervals and `evaluate` all call it."""

    of: Callable[[Scored], Floats]
    reads: tuple[str, ...] = ("probabilities",)
    """The stored columns that it needs, beside labels and predictions."""
    is_of_sums: bool = True
    """It reads rows only through `Scored.sums`, so leaving out each row in turn takes one pass."""


FORMULAS: Mapping[str, Formula] = {
    "accuracy": Formula(lambda rows: rows.mean(rows.right), ()),
    "macro_f1": Formula(_macro_f1, ()),
    "weighted_f1": Formula(_weighted_f1, ()),
    "micro_f1": Formula(_micro_f1, ()),
    "mcc": Formula(lambda rows: rows.correlation(), ()),
    "nll": Formula(lambda rows: rows.mean(rows.nlls)),
    "scaled_nll": Formula(_scaled_nll),
    "brier": Formula(lambda rows: rows.mean(rows.squared_errors())),
    "ece": Formula(_ece),
    "joint_nll": Formula(_joint_nll, ("joint_nll",)),
    "aurc": Formula(_aurc, is_of_sums=False),
    "auroc": Formula(_auroc),
    "ood_auroc": Formula(_auroc, ("novelty",)),
    "mae": Formula(mae, ()),
    "rmse": Formula(rmse, ()),
    "pearson": Formula(pearson, ()),
    "spearman": Formula(spearman, (), is_of_sums=False),
    "kappa": Formula(kappa, ()),
}
"""`ood_auroc` is given the rows of `targets.one.known_and_unknown`."""
