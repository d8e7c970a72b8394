"""When a comparison is decided, and what a study can hope to decide before any trial has run.

The schedule stops by this rule, and the tables show its intervals.
"""

from dataclasses import dataclass, replace
from math import ceil, isnan, sqrt
from typing import NamedTuple

from search.deciding.boundaries import LOOKS, whole_sets
from search.deciding.difference import Difference
from search.deciding.evidence import CollapseRisk, Evidence, Pair, trials_to_rule_out, weigh
from search.deciding.finals import Finals, ScoredRows
from search.store.manifest import Decide

_ROW_SD, _REPEAT_SD, _FALL = 0.2, 0.02, 0.5
"""Typical of two similar methods, on a score from 0 to 1: how their difference varies from row to row and
from repeat to repeat, and what a collapse costs."""
_MANY_REPEATS = 100
_TIMES_THE_ROWS = [1.5**power for power in range(25)]


def looks(decide: Decide, folds: int = 1) -> list[int]:
    """The numbers of repeats at which rounds end. Each holds every fold equally often."""
    fewest, most = decide.fewest * folds, decide.most // folds * folds
    wanted = (*LOOKS, most, *[fewest] * (fewest > LOOKS[0]))
    return [look for look in whole_sets(wanted, folds) if fewest <= look <= most]


class Look(NamedTuple):
    repeats: int
    """How many the comparison reads. Zero until its first round has ended."""
    next: int | None
    """How many it needs for its next look. None once it is over."""
    gave_up: bool = False
    """Most of its repeats failed."""


@dataclass(frozen=True)
class Rule:
    decide: Decide
    family: int

    def latest_look(self, own: Finals, other: Finals, ended: int) -> Look:
        """The first `ended` repeats of both cells are in."""
        reached = Look(0, looks(self.decide, own.rows.folds)[0])
        while reached.next is not None and reached.next <= ended:
            reached = self.look(own, other, reached.next)
        return reached

    def look(self, own: Finals, other: Finals, repeats: int) -> Look:
        """A comparison is over once it is decided, or more repeats would be of no use."""
        pair = Pair(own.first(repeats), other)
        if 2 * pair.paired.any(axis=1).sum() < repeats:
            return Look(repeats, None, gave_up=True)
        found = Difference(weigh([pair]), self.family, is_sequential=True, margin=self.decide.margin)
        if found.verdict != "unclear" or found.is_futile or isnan(found.evidence.rows_error):
            return Look(repeats, None)
        return Look(repeats, next((n for n in looks(self.decide, own.rows.folds) if n > repeats), None))


@dataclass(frozen=True)
class Prospects:
    """Of the comparisons on one data set."""

    decide: Decide
    family: int
    rows: ScoredRows
    seeds: int
    may_collapse: bool

    def warning(self) -> str | None:
        """None where two equal methods should come out `equivalent`."""
        margin, repeats = self.decide.margin, looks(self.decide, self.rows.folds)[-1]
        if (reach := self._reach(repeats)) < margin:
            return None
        causes = [f"{self.rows.size:,} test rows", f"{repeats} repeats"]
        causes += [f"{self.family} comparisons"] * (self.family > 1)
        text = (
            f"With {', '.join(causes[:-1])} and {causes[-1]}, expect intervals of about "
            f"±{min(reach, 1):.2g}, wider than the margin of {margin:g}: smaller gaps will mostly stay "
            "undecided."
        )
        needed, trials = trials_to_rule_out(self._typical(repeats).level), repeats * self.seeds
        if self.may_collapse and trials < needed:
            text += f" Ruling out collapses takes {needed} final trials a cell, and it has {trials}."
        return f"{text} {self._cure(repeats)}"

    def _cure(self, repeats: int) -> str:
        """More repeats if a fair number will do, and otherwise more rows too."""
        (_, folds, size, pool), margin = self.rows, self.decide.margin
        longer = looks(self.decide.model_copy(update={"most": max(repeats, _MANY_REPEATS)}), folds)
        for times in _TIMES_THE_ROWS:
            larger = replace(self, rows=self.rows._replace(size=ceil(size * times), pool=ceil(pool * times)))
            if enough := next((n for n in longer if n >= repeats and larger._reach(n) < margin), None):
                needs = [f"about {float(f'{larger.rows.size:.2g}'):,.0f} test rows"] * (times > 1)
                needs += [f"decide.most: {enough}"] * (enough > repeats)
                return f"That margin needs {' and '.join(needs)}."
        return "That margin is out of reach."

    def _reach(self, repeats: int) -> float:
        return self._typical(repeats).ends[1]

    def _typical(self, repeats: int) -> Difference:
        size, folds = self.rows.size, self.rows.folds
        typical = Evidence(
            mean=0.0,
            repeats=repeats,
            folds=folds,
            error=_REPEAT_SD / sqrt(repeats),
            freedom=repeats - folds or repeats - 1,
            rows_error=_ROW_SD * sqrt((1 + self.rows.training_luck) / size),
            rows_freedom=size,
            step=1 / size,
            risks=[CollapseRisk(repeats * self.seeds, 0, _FALL)] * self.may_collapse,
        )
        return Difference(typical, self.family, is_sequential=True)
