"""What a study with `decide` can hope to settle, before any trial has run."""

from dataclasses import dataclass, replace
from math import ceil, sqrt

from search.deciding.collapses import Risk, trials_to_rule_out
from search.deciding.difference import Difference
from search.deciding.evidence import Evidence
from search.deciding.finals import ScoredRows
from search.deciding.rule import looks
from search.store.manifest import Decide

_ROW_SD, _REPEAT_SD, _FALL = 0.2, 0.02, 0.5
"""Typical of two similar methods, on a score from 0 to 1: how their difference varies from row to row and
from repeat to repeat, and what a collapse costs."""
_MANY_REPEATS = 100
_TIMES_THE_ROWS = [1.5**power for power in range(25)]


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
            risks=[Risk(repeats * self.seeds, 0, _FALL)] * self.may_collapse,
        )
        return Difference(typical, self.family, is_sequential=True)
