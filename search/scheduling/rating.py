"""Which candidate of a tuning is likely the best, given that the best score seen is partly luck."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.metrics.declared import METRICS
from models.metrics.scores import FORMULAS
from search.deciding.finals import Floats
from search.planning.cells import Point
from search.study import Dimension

MOST_RATED = 128
"""A tuning rates its best so many, since a Gaussian process takes time by the cube of their number."""
_REACH, _NOISE = 0.2, 0.1
"""How far a score tells of others, as a share of each range; and the noise's variance over the signal's."""
_EXACT_REACHES, _NO_NOISE = (0.025, 0.05, 0.1, 0.2, 0.4), 1e-6
_APART = 0.35
"""On its own axis, for a choice that is no number. Two choices are then half a range apart."""
_STANDARD_ERRORS = 1.5
"""A candidate whose score is further below the best is not rated."""


class CountedRows(NamedTuple):
    """What is known of a score that counts right answers."""

    rows: int
    scaled_nlls: Floats


def counts_answers(metric: str) -> bool:
    """Such a score moves in steps of a whole row, and its noise follows from their number."""
    return metric in FORMULAS and not FORMULAS[metric].reads and not METRICS[metric].needs_order


def undominated(gains: Floats) -> NDArray[np.intp]:
    """The rows of [points, objectives] that no other beats on all at once, best on the first one first."""
    left = np.lexsort(-gains.T[::-1])
    front = []
    while len(left):
        head, left = left[0], left[1:]
        front.append(head)
        left = left[(gains[left] > gains[head]).any(axis=1) | (gains[left] == gains[head]).all(axis=1)]
    return np.array(front, np.intp)


def ratings(
    dimensions: Mapping[str, Dimension],
    points: Sequence[Point],
    merits: Floats,
    may_win: NDArray[np.bool_],
    counted: CountedRows | None,
) -> Floats:
    """In standard deviations of the candidates' scores, higher is better. NaN for one out of the running."""
    places, best = _places(dimensions, points), merits[may_win].max()
    if counted is None:
        found = _of_unknown_noise(places, merits, best)
    else:
        signal = np.mean([_standardised(_floored(each)) for each in (merits, -counted.scaled_nlls)], 0)
        found = _smoothed(places, signal, _REACH, _NOISE).scores
        error = math.sqrt(max(best * (1 - best), 0) / counted.rows)
        found[merits < best - _STANDARD_ERRORS * error] = np.nan
    # Rounded, so that another processor's last bits do not choose another winner.
    return np.where(may_win, found, np.nan).round(9)


def _of_unknown_noise(places: Floats, merits: Floats, best: float) -> Floats:
    """Smoothed only if noise explains the scores better than any exact function does.

    Scores far below the rest are left out, since a cliff would pass for noise.
    """
    found, is_near = np.full(len(merits), np.nan), merits >= min(_floor(merits), best)
    places, signal = places[is_near], _standardised(merits[is_near])
    noisy = _smoothed(places, signal, _REACH, _NOISE)
    exact = (_smoothed(places, signal, reach, _NO_NOISE) for reach in _EXACT_REACHES)
    found[is_near] = noisy.scores if all(each.evidence < noisy.evidence for each in exact) else signal
    return found


def _floor(scores: Floats) -> float:
    """As far below the median as the best is above it."""
    return float(2 * np.median(scores) - scores.max())


def _floored(scores: Floats) -> Floats:
    """How badly a poor candidate did says nothing of the good ones."""
    return np.maximum(scores, _floor(scores))


def _standardised(scores: Floats) -> Floats:
    if not np.ptp(scores):
        return np.zeros(len(scores))
    shares = (scores - scores.min()) / np.ptp(scores)  # A function's scores may be too large to square.
    return np.asarray((shares - shares.mean()) / shares.std())


class _Fit(NamedTuple):
    scores: Floats
    evidence: float
    """The log-likelihood, at the best scale and less a constant."""


def _smoothed(places: Floats, signal: Floats, reach: float, noise: float) -> _Fit:
    if not signal.any():
        return _Fit(signal, 0.0)
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels  # It takes a while to import.

    process = GaussianProcessRegressor(kernels.Matern(reach, nu=2.5), alpha=noise, optimizer=None)
    process.fit(places, signal)
    evidence = -len(signal) / 2 * math.log(signal @ process.alpha_) - np.log(process.L_.diagonal()).sum()
    return _Fit(signal - noise * process.alpha_, evidence)


def _places(dimensions: Mapping[str, Dimension], points: Sequence[Point]) -> Floats:
    """[points, axes]. Opposite corners of the space are about 1 apart."""
    axes = [
        np.array([_place(dimension, point, name) for point in points])
        for name, dimension in dimensions.items()
    ]
    return np.asarray(np.hstack(axes) / math.sqrt(len(axes)))


def _place(dimension: Dimension, point: Point, name: str) -> list[float]:
    """A number that the point does not read lies in the middle, and such a choice is none of them."""
    choices, value = dimension.choices, point.get(name)
    if choices and not all(type(choice) in (int, float) for choice in choices):
        return [_APART * (name in point and choice == value) for choice in choices]
    if value is None:
        return [0.5]
    if choices:
        return [sorted(choices).index(value) / max(len(choices) - 1, 1)]
    numbers = np.array([dimension.low, value, dimension.high], float)
    low, at, high = np.log(numbers) if dimension.log else numbers
    return [(at - low) / (high - low)]
