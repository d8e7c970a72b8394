"""When a comparison is decided. The schedule stops by this rule, and the tables show its intervals."""

from dataclasses import dataclass
from math import nan, sqrt
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from search.deciding.boundaries import LOOKS, critical_t
from search.store.manifest import Decide

Verdict = Literal["better", "worse", "equivalent", "unclear"]


def looks(decide: Decide, folds: int = 1) -> list[int]:
    """The numbers of repeats at which rounds end. Each holds every fold equally often."""
    fewest, most = decide.fewest * folds, decide.most // folds * folds
    wanted = (*LOOKS, most, *[fewest] * (fewest > LOOKS[0]))
    return sorted({whole for n in wanted if fewest <= (whole := -(-n // folds) * folds) <= most})


def half_width(repeats: int, sd: float, test_rows: int, family: int) -> float:
    """Of the interval of a mean difference, for one of `family` comparisons.

    Scores move in steps of a test row, so a few repeats may tie by chance. The sd counts as at least half
    a step.
    """
    if repeats < 2:
        return nan
    return critical_t(repeats, family) * max(sd, 0.5 / test_rows) / sqrt(repeats)


def verdict(gain: float, half: float, margin: float) -> Verdict:
    """A difference that is real but lies within the margin is `equivalent`."""
    if abs(gain) + half < margin:
        return "equivalent"
    if abs(gain) > half:
        return "better" if gain > 0 else "worse"
    return "unclear"


class Look(NamedTuple):
    repeats: int
    """How many the comparison reads. Zero until its first round has ended."""
    next: int | None
    """How many it needs for its next look. None once it is over."""


@dataclass(frozen=True)
class Rule:
    """For the comparisons on one data set."""

    decide: Decide
    family: int
    folds: int
    test_rows: int

    def latest_look(self, differences: NDArray[np.float64], ended: int) -> Look:
        """`differences` is [repeats, seeds], with NaN for a failed trial. The first `ended` repeats are in.

        It is over at the first look that decides it, or at which most of its repeats have failed.
        """
        reached = 0
        for look in looks(self.decide, self.folds):
            if look > ended:
                return Look(reached, look)
            reached, read = look, differences[:look]
            units = np.nanmean(read[~np.isnan(read).all(axis=1)], axis=1)
            if 2 * len(units) < look:
                break
            if len(units) > 1:
                half = half_width(len(units), units.std(ddof=1), self.test_rows, self.family)
                if verdict(units.mean(), half, self.decide.margin) != "unclear":
                    break
        return Look(reached, None)
