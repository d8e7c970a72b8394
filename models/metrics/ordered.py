"""The metrics of ordered classes and of numbers. A correlation with a constant is 0, not undefined."""

import numpy as np

from models.metrics.ranking import weights_below
from models.metrics.scored import Scored, ratio
from models.metrics.sums import Array, Floats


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
