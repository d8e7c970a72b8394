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


def mean_of(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean of the values present along the last axis."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1))


def standard_error(repeats: int, sd: float, test_rows: int) -> float:
    """Scores move in steps of a test row, and may tie by chance. So the sd counts as at least half a step."""
    return max(sd, 0.5 / test_rows) / sqrt(repeats) if repeats > 1 else nan


def half_width(repeats: int, sd: float, test_rows: int, family: int) -> float:
    """Of the interval of a mean difference, for one of `family` comparisons."""
    return critical_t(repeats, family) * standard_error(repeats, sd, test_rows) if repeats > 1 else nan


def never_moves(differences: NDArray[np.float64], folds: int) -> bool:
    """Each repeat gave what the first on its fold gave, and not zero: neither method draws at random.

    More repeats then tell nothing, and only the test rows can say how sure the difference is.
    """
    known = differences[: np.count_nonzero(~np.isnan(differences))]
    return len(known) >= 2 * folds and bool(known.any() and (known[folds:] == known[:-folds]).all())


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
    gave_up: bool = False
    """Most of its repeats failed."""


@dataclass(frozen=True)
class Rule:
    """For the comparisons on one data set."""

    decide: Decide
    family: int
    folds: int
    test_rows: int

    def latest_look(self, differences: NDArray[np.float64], ended: int) -> Look:
        """`differences` is [repeats, seeds], with NaN for a failed trial. The first `ended` repeats are in.

        It is over at the first look that decides it, or after which more repeats would be of no use.
        """
        reached = 0
        for look in looks(self.decide, self.folds):
            if look > ended:
                return Look(reached, look)
            reached, by_repeat = look, mean_of(differences[:look])
            units = by_repeat[~np.isnan(by_repeat)]
            if 2 * len(units) < look:
                return Look(look, None, gave_up=True)
            if never_moves(by_repeat, self.folds):
                break
            if len(units) > 1:
                half = half_width(len(units), units.std(ddof=1), self.test_rows, self.family)
                if verdict(units.mean(), half, self.decide.margin) != "unclear":
                    break
        return Look(reached, None)
