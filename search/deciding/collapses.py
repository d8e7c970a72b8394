"""How far a cell's true mean may lie from its trials' because it collapses more often than they did."""

from math import ceil, log
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from search.deciding.finals import Finals

RAREST, COMMONEST = 0.1, 0.25
"""The rates that are allowed for while no collapse has been seen. Ruling out rarer ones would take hundreds
of trials, and allowing for commoner ones would keep a few trials from deciding even the widest gap."""


class Risk(NamedTuple):
    trials: float
    seen: float
    fall: float
    """What a collapse adds to the figure in question, times the cell's weight in it."""
    failed: float = 0
    """The mean leaves these out, but each may have been a collapse, as a divergence is."""

    @classmethod
    def of(cls, cell: Finals, counted: NDArray[np.bool_], weight: float) -> "Risk":
        scores, fell = cell.scores[counted], cell.collapsed[counted]
        failed = int(cell.failures[: np.flatnonzero(counted.any(axis=1))[-1] + 1].sum())
        if fell.all() or not (fell.any() or failed or cell.may_collapse):
            return cls(len(scores), 0, 0.0)
        floor = scores[fell].mean() if fell.any() else cell.floors[counted].mean()
        return cls(len(scores), int(fell.sum()), float(weight * (floor - scores[~fell].mean())), failed)

    def times(self, factor: float) -> "Risk":
        """Had it run so many times the trials."""
        return Risk(self.trials * factor, self.seen * factor, self.fall, self.failed * factor)

    def shift(self, level: float) -> float:
        """Were its rate at the upper end of Clopper and Pearson's one-sided interval."""
        if self.seen or self.failed:
            upper = scipy.special.betainccinv(self.seen + self.failed + 1, self.trials - self.seen, level)
            return float(upper - self.seen / self.trials) * self.fall
        upper = 1 - level ** (1 / self.trials)
        return min(upper, COMMONEST) * self.fall if upper > RAREST else 0.0


def trials_to_rule_out(level: float) -> int:
    """With no collapse in so many, none is allowed for."""
    return ceil(log(level) / log(1 - RAREST))
