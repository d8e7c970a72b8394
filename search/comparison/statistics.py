"""Student's t, Holm's correction and power, for many cells at once. NaN stands for a missing value."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from search.deciding.boundaries import ALPHA
from search.deciding.rule import mean_of

Floats = NDArray[np.float64]

POWER = 0.8
MOST_SEEDS = 1000


@dataclass(frozen=True)
class Summary:
    """An entry a cell. The interval is `mean ± half`; `p` tests a true mean of zero, on both sides."""

    n: NDArray[np.int64]
    mean: Floats
    sd: Floats
    half: Floats
    p: Floats


def units(values: Floats, by_repeat: NDArray[np.bool_]) -> Floats:
    """[cells, repeats, seeds] to independent units: each repeat's mean, or else the one repeat's seeds."""
    cells, repeats, seeds = values.shape
    found = np.full((cells, max(repeats, seeds)), np.nan)
    found[by_repeat, :repeats] = mean_of(values[by_repeat])
    found[~by_repeat, :seeds] = values[~by_repeat, 0]
    return found


def summarise(values: Floats) -> Summary:
    """Student's t on each row of [cells, units]. On paired differences it is the paired test."""
    n = (~np.isnan(values)).sum(axis=1)
    mean = mean_of(values)
    freedom = np.where(n > 1, n - 1, np.nan)
    # Measured from a value of the row, so that equal values give an sd of exactly zero.
    shifted = values - np.fmax.reduce(values, axis=1, keepdims=True)
    sd = np.sqrt(np.nansum((shifted - mean_of(shifted)[:, None]) ** 2, axis=1) / freedom)
    return Summary(n, mean, sd, *_student(mean, sd / np.sqrt(freedom + 1), freedom))


def widen(summary: Summary, row_variance: Floats, level: Floats | float = ALPHA) -> Summary:
    """Adds the variance due to the test rows, with Satterthwaite's degrees of freedom. It never narrows."""
    n = np.maximum(summary.n, 2)
    seed_variance = np.nan_to_num(summary.sd**2 / n)
    total = seed_variance + row_variance
    share = seed_variance / np.where(total > 0, total, 1)
    half, p = _student(summary.mean, np.sqrt(total), (n - 1) / np.maximum(share**2, 1e-9), level)
    return replace(summary, half=np.maximum(half, np.nan_to_num(summary.half)), p=np.maximum(p, summary.p))


def holm(p: Floats, family: int | None = None) -> Floats:
    """Holm's step-down correction. `family` also counts comparisons that could have been picked instead."""
    tested = int((~np.isnan(p)).sum())
    order = np.argsort(p, kind="stable")[:tested]
    adjusted = np.full_like(p, np.nan)
    factors = max(family or 0, tested) - np.arange(tested)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * factors), 1)
    return adjusted


def win_share(gains: Floats) -> Floats:
    """The share of pairs in [cells, repeats, seeds] that gained. A tie counts as half."""
    return mean_of((np.sign(gains).reshape(len(gains), gains.shape[1] * gains.shape[2]) + 1) / 2)


def units_needed(differences: Summary, family: int) -> Floats:
    """The units at which a true difference of the size seen passes the corrected test, 4 times in 5."""
    n = np.arange(2, MOST_SEEDS + 1)
    detectable = (stdtrit(n - 1, 1 - ALPHA / 2 / max(family, 1)) + stdtrit(n - 1, POWER)) / np.sqrt(n)
    with np.errstate(invalid="ignore", divide="ignore"):
        effect = np.abs(differences.mean) / differences.sd
    needed = np.append(n, np.nan)[np.searchsorted(-detectable, -effect)]
    return np.asarray(np.maximum(needed, differences.n + 1))


def _student(
    mean: Floats, error: Floats, freedom: Floats, level: Floats | float = ALPHA
) -> tuple[Floats, Floats]:
    with np.errstate(invalid="ignore", divide="ignore"):
        t = np.where((mean == 0) & (error == 0), 0, np.abs(mean) / error)
    return stdtrit(freedom, 1 - level / 2) * error, 2 * stdtr(freedom, -t)
