"""Group-sequential boundaries for Student's t, which hold however long a study goes on.

By `n` repeats a comparison may have used the share n² / (n² + 20²) of its error, after Lan and DeMets.
Most of that is spent at the usual looks. Every other `n` gets a little, so a study may end anywhere
and go on later: no boundary depends on `most`.
"""

from collections.abc import Iterable
from functools import cache
from math import erfc, sqrt

import numpy as np
import scipy  # Its submodules load on first use, so workers never pay for them.

ALPHA = 0.05
LOOKS = (4, 6, 8, 10, 12, *range(15, 41, 5), 50, 60, 80, 100, 125, 150, 200, 250, 300, 400, 500, 750, 1000)
"""The numbers of repeats after which a study usually looks at its comparisons."""

_HALF_SPENT_AT = 20
_SHARE_BETWEEN_LOOKS = 0.3
_P = np.array([erfc(z / sqrt(2)) for z in np.linspace(0, 8, 641)])
"""Two-sided p-values from 1 down, at which the law of the statistic is kept."""
_QUANTILES = (np.arange(96) + 0.5) / 96


def nominal_level(repeats: int, family: int, folds: int = 1) -> float:
    """The level of the plain t-test or interval after so many repeats, for one of `family` comparisons.

    With normal differences, the chance that any of their intervals ever misses its truth is at most ALPHA.
    """
    return _boundary(max(family, 1), folds).level(repeats)


def whole_sets(repeats: Iterable[int], folds: int) -> list[int]:
    """Each number raised to a multiple of the folds."""
    return sorted({-(-count // folds) * folds for count in repeats})


def spent(repeats: int, folds: int = 1) -> float:
    """The share of a comparison's error that all looks up to this one may use."""

    def curve(n: int) -> float:
        return n**2 / (n**2 + _HALF_SPENT_AT**2) if n > 1 else 0.0

    last = max((look for look in whole_sets(LOOKS, folds) if look <= repeats), default=1)
    return curve(last) + _SHARE_BETWEEN_LOOKS * (curve(repeats) - curve(last))


class _Boundary:
    """Follows r = Σx / √Σx², of which t is a function. For normal x of mean 0 it is a Markov chain."""

    def __init__(self, error: float, folds: int) -> None:
        self._error = error
        self._folds = folds
        self._levels = [np.nan, np.nan]
        """By the number of repeats."""
        self._inside = np.ones_like(_P)
        """For each value of the latest r, the chance that no earlier one crossed its boundary."""

    def level(self, repeats: int) -> float:
        for n in range(len(self._levels), repeats + 1):
            if n > 2:
                self._inside = self._carried_to(n)
            # The chance of a first crossing now, were the boundary at each of the p-values.
            areas = -np.diff(_P) * (self._inside[1:] + self._inside[:-1]) / 2
            crossing = np.cumsum(areas[::-1])
            wanted = self._error * (spent(n, self._folds) - spent(n - 1, self._folds))
            self._levels.append(float(np.interp(wanted, crossing, _P[-2::-1])))
        return self._levels[repeats]

    def _carried_to(self, n: int) -> np.ndarray:
        """Given r, the n values point in a uniform direction, so the last of them has a beta law."""
        r = _ratio(_P, n)[:, None]
        across = 2 * scipy.special.betaincinv((n - 2) / 2, (n - 2) / 2, _QUANTILES) - 1
        last = r / n + np.sqrt(np.maximum(1 - r**2 / n, 0) * (n - 1) / n) * across
        before = np.abs(r - last) / np.sqrt(1 - last**2)
        was_inside = before < _ratio(np.array(self._levels[n - 1]), n - 1)
        return np.asarray((np.interp(before, _ratio(_P, n - 1), self._inside) * was_inside).mean(axis=1))


@cache
def _boundary(family: int, folds: int) -> _Boundary:
    return _Boundary(ALPHA / family, folds)


def _ratio(p: np.ndarray, n: int) -> np.ndarray:
    """The r at which Student's t on n values has this p-value."""
    t = scipy.special.stdtrit(n - 1, p / 2)
    return np.asarray(np.sqrt(n * t**2 / (n - 1 + t**2)))
