"""Plain summaries over seeds or repeats, for many cells at once. NaN stands for a missing value."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from search.deciding.boundaries import ALPHA
from search.deciding.finals import Floats, mean_of


@dataclass(frozen=True)
class Summary:
    """An entry a cell. Student's 95% interval is `mean ± half`."""

    n: NDArray[np.int64]
    mean: Floats
    sd: Floats
    half: Floats


def units(values: Floats, by_repeat: NDArray[np.bool_]) -> Floats:
    """[cells, repeats, seeds] to independent units: each repeat's mean, or else the one repeat's seeds."""
    cells, repeats, seeds = values.shape
    found = np.full((cells, max(repeats, seeds)), np.nan)
    found[by_repeat, :repeats] = mean_of(values[by_repeat])
    found[~by_repeat, :seeds] = values[~by_repeat, 0]
    return found


def summarise(values: Floats) -> Summary:
    """Of each row of [cells, units]."""
    n = (~np.isnan(values)).sum(axis=1)
    mean = mean_of(values)
    freedom = np.where(n > 1, n - 1, np.nan)
    # Measured from a value of the row, so that equal values give an sd of exactly zero.
    shifted = values - np.fmax.reduce(values, axis=1, keepdims=True)
    sd = np.sqrt(np.nansum((shifted - mean_of(shifted)[:, None]) ** 2, axis=1) / freedom)
    return Summary(n, mean, sd, scipy.special.stdtrit(freedom, 1 - ALPHA / 2) * sd / np.sqrt(freedom + 1))


def win_share(gains: Floats) -> Floats:
    """The share of pairs in [cells, repeats, seeds] that gained. A tie counts as half."""
    return mean_of((np.sign(gains).reshape(len(gains), gains.shape[1] * gains.shape[2]) + 1) / 2)
