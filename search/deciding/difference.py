"""A difference's one interval, and all that is read off it."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, hypot, isnan, log, nan, sqrt
from typing import Literal

import scipy  # Its submodules load on first use, so workers never pay for them.

from search.deciding.boundaries import ALPHA, nominal_level
from search.deciding.evidence import Evidence

Verdict = Literal["better", "worse", "equivalent", "unclear"]

MOST_DRAWS = 1000
_LASTING_SHARE = 0.8
"""Under `decide`, the share of the error for the test rows and for collapses. The rest is for early looks."""
_HIDDEN_SKEW = 3
_POWER = 0.8
_LIKELY = 0.1
"""The level at which more repeats are judged to be of no use. Ending early makes no verdict false."""
_SMALLEST_P = 1e-12


def critical(freedom: float, level: float) -> float:
    """Student's t, for a two-sided interval."""
    return -float(scipy.special.stdtrit(freedom, level / 2))


def rows_reach(evidence: Evidence, level: float) -> float:
    """The part of an interval that the test rows give.

    Rows on which two models differ may be too rare to have been drawn, so a few rows' worth is added.
    """
    spread = critical(evidence.rows_freedom, level) * evidence.rows_error
    return hypot(spread, log(2 / level) * evidence.step)


def _draws_reach(evidence: Evidence, level: float, side: int) -> float:
    """Student's t is too short on the side of a long tail, so Cornish and Fisher's term is added.

    The draws that mislead are those that miss the tail, and so show least of it. The skew seen therefore
    counts twice, and a few draws are taken to hide some on either side.
    """
    skew = 2 * max(side * evidence.skew, 0) + _HIDDEN_SKEW / (evidence.freedom + 1)
    tail = skew * (2 * float(scipy.special.ndtri(level / 2)) ** 2 + 1) / 6
    return (critical(evidence.freedom, level) + tail) * evidence.error


@dataclass(frozen=True)
class Difference:
    """The intervals of a `family` of these all hold at once, with a chance of 1 - ALPHA."""

    evidence: Evidence
    family: int = 1
    is_sequential: bool = False
    """The scores decided how many repeats ran."""
    margin: float = 0.0
    sign: int = 1
    """-1 where less is better."""

    @property
    def mean(self) -> float:
        return self.evidence.mean

    @cached_property
    def ends(self) -> tuple[float, float]:
        """NaN where it cannot be tested."""
        return self._ends(self.level)

    @property
    def is_tested(self) -> bool:
        return not isnan(self.ends[0])

    @property
    def gains(self) -> tuple[float, float]:
        """The least and the most that it gains."""
        low, high = self.ends
        return (low, high) if self.sign > 0 else (-high, -low)

    @property
    def verdict(self) -> Verdict:
        """A difference that is real but lies within the margin is `equivalent`."""
        least, most = self.gains
        if -self.margin < least and most < self.margin:
            return "equivalent"
        return "better" if least > 0 else "worse" if most < 0 else "unclear"

    @property
    def lacks_rows(self) -> bool:
        """Were its mean to stay as it is, no number of repeats would give a verdict."""
        return self.is_tested and self._needs_more_rows(0.0)

    @property
    def is_futile(self) -> bool:
        """The same, wherever more repeats are likely to take its mean."""
        found = self.evidence
        return not found.held_error and self._needs_more_rows(critical(found.freedom, _LIKELY) * found.error)

    @property
    def rows_needed(self) -> float:
        """The test rows that would give a verdict 4 times in 5, if the gap seen is the true one."""
        found, room = self._on_rows, max(abs(self.mean), self.margin - abs(self.mean))
        if not room:
            return nan
        errors = critical(found.rows_freedom, self.level) + critical(found.rows_freedom, 2 - 2 * _POWER)
        rare = log(2 / self.level) * found.step / room
        # The first shrinks with the root of the rows, and the second with the rows themselves.
        square = (errors * found.rows_error / room) ** 2
        return found.test_rows * (square / 2 + hypot(square / 2, rare))

    def draws_needed(self, draws: int) -> float:
        """The same for seeds or repeats, of which it has `draws`, on these rows. NaN beyond MOST_DRAWS."""
        found = self.evidence

        def decides(count: int) -> bool:
            times = count / draws
            error, freedom = found.error / sqrt(times), (found.freedom + 1) * times - 1
            unlucky = max(abs(found.mean) - critical(freedom, 2 - 2 * _POWER) * error, 0)
            then = replace(
                found,
                mean=unlucky if found.mean > 0 else -unlucky,
                error=error,
                freedom=freedom,
                skew=found.skew / sqrt(times),
                risks=[risk.times(times) for risk in found.risks],
            )
            return replace(self, evidence=then).verdict != "unclear"

        needed = bisect_left(range(MOST_DRAWS + 1), True, draws + 1, key=decides)
        return needed if needed <= MOST_DRAWS else nan

    @cached_property
    def p_raw(self) -> float:
        """The level at which its interval, as the only one, would just miss zero."""
        if self.is_sequential or not self.is_tested:
            return nan

        def clearance(log_level: float) -> float:
            low, high = self._ends(exp(log_level))
            return max(low, -high)

        if clearance(0) <= 0:
            return 1.0
        if clearance(log(_SMALLEST_P)) > 0:
            return _SMALLEST_P
        return exp(scipy.optimize.brentq(clearance, log(_SMALLEST_P), 0, xtol=1e-6))

    @property
    def p_value(self) -> float:
        """With Bonferroni's correction. It is under ALPHA just where the interval misses zero."""
        return min(self.p_raw * self.family, 1.0)

    @property
    def level(self) -> float:
        """At which it counts the test rows and collapses."""
        return ALPHA / max(self.family, 1) * (_LASTING_SHARE if self.is_sequential else 1)

    @property
    def _on_rows(self) -> Evidence:
        """With all of the rows' luck in `rows_error`, as it will be once each fold has had more draws."""
        return replace(self.evidence, rows_error=hypot(self.evidence.rows_error, self.evidence.held_error))

    def _ends(self, level: float) -> tuple[float, float]:
        """The draws, the test rows and collapses are independent, so their parts add in quadrature."""
        found = self.evidence
        if isnan(found.error) or isnan(found.rows_error):
            return nan, nan
        has_rounds = self.is_sequential and found.repeats > 1
        of_draws = nominal_level(found.repeats, self.family, found.folds) if has_rounds else level
        rows = rows_reach(found, level)
        shifts = [risk.shift(level) for risk in found.risks]
        below, above = (
            hypot(_draws_reach(found, of_draws, side), rows, sum(max(side * each, 0) for each in shifts))
            for side in (-1, 1)
        )
        return found.mean - below, found.mean + above

    def _needs_more_rows(self, slack: float) -> bool:
        reach, size = rows_reach(self._on_rows, self.level), abs(self.mean)
        has_rows = self.evidence.test_rows > 0
        return has_rows and size + slack <= reach and max(size - slack, 0) + reach >= self.margin
