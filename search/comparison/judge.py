"""A sweep's scores and differences with their intervals, by the statistics that the schedule uses too."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from math import hypot, isnan, nan

import numpy as np
from numpy.typing import NDArray

from models.metrics.declared import metric_of
from search.comparison.sweep import Sweep
from search.deciding.boundaries import ALPHA
from search.deciding.difference import Difference, critical, rows_reach
from search.deciding.evidence import Evidence, Pair, weigh
from search.deciding.finals import Final, Finals, ScoredRows
from search.deciding.rule import Look, Rule


def sign(metric: str) -> int:
    """1 when more is better, and -1 for a loss."""
    return 1 if metric_of(metric).maximize else -1


class Judge:
    """Cells are known by their position in `sweep.cells`."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self._ids, self._ends = (sweep.trials[name].to_pylist() for name in ("trial_id", "ended"))
        self._failed: dict[int, list[int]] = {}
        """By cell, the repeat of each final trial that failed."""
        failed = sweep.having(stage="final", status="failed")
        for cell, repeat in zip(sweep.cell_of[failed], sweep.column("repeat")[failed], strict=True):
            self._failed.setdefault(int(cell), []).append(int(repeat))
        self.finals = cache(self._finals)

    def half_width(self, metric: str, cell: int) -> float:
        """Of the 95% interval of a cell's score on new rows. NaN where its predictions cannot tell."""
        pair = Pair(self.finals(metric, cell))
        if not pair.paired.any():
            return nan
        found = weigh([pair])
        if isnan(found.error) and not found.test_rows:
            return nan
        draws = 0.0 if isnan(found.error) else critical(found.freedom, ALPHA) * found.error
        # The scores of a few folds may agree by chance.
        return hypot(
            max(draws, critical(found.rows_freedom, ALPHA) * found.held_error), rows_reach(found, ALPHA)
        )

    def pair(self, metric: str, cell: int, other: int) -> Pair:
        return Pair(self.finals(metric, cell), self.finals(metric, other))

    def difference(self, metric: str, pairs: Sequence[Pair], family: int) -> Difference:
        """Their weighted sum, as one of `family` differences."""
        found = weigh(pairs) if all(pair.paired.any() for pair in pairs) else Evidence()
        return Difference(found, family, self.sweep.is_sequential, self.sweep.margin(metric), sign(metric))

    def looks(self, baselines: NDArray[np.int64]) -> dict[int, Look]:
        """How far each cell's comparison has come, by the rule that the schedule follows.

        Empty unless the sweep is one study with `decide`. Any other comparisons read all the repeats that
        their two cells share, which the boundaries allow too.
        """
        sweep, (manifest, *others) = self.sweep, self.sweep.manifests
        if manifest.decide is None or others:
            return {}
        compared, ended = np.flatnonzero(baselines[: sweep.own_cells] >= 0).tolist(), _ended_repeats(sweep)
        rule, finals = Rule(manifest.decide, len(compared)), partial(self.finals, sweep.objectives[0])
        return {
            cell: rule.latest_look(finals(cell), finals(other), min(ended[cell], ended[other]))
            for cell, other in zip(compared, baselines[compared].tolist(), strict=True)
        }

    def at_look(self, metric: str, cell: int, other: int, family: int, repeats: int) -> Difference:
        """On the first `repeats`. Before its first look a comparison shows what it has, with no interval."""
        pair = self.pair(metric, cell, other)
        if repeats:
            return self.difference(metric, [pair._replace(own=pair.own.first(repeats))], family)
        found = self.difference(metric, [pair], family)
        return replace(found, evidence=replace(found.evidence, error=nan))

    def collapses(self, cell: int) -> int:
        """How many of its final trials gave one answer on nearly all their test rows."""
        return int(self.finals(self.sweep.objectives[0], cell).collapsed.sum())

    def _finals(self, metric: str, position: int) -> Finals:
        cell, placed = self.sweep.cells[position], self.sweep.finals[position]
        places = [(repeat, seed) for repeat, seed in np.argwhere(placed >= 0).tolist()]
        rows, scores = placed[placed >= 0].tolist(), self.sweep.trial_scores("test", metric)
        attempts = [(self._ids[row], self._ends[row]) for row in rows]
        found = cell.results.rescorer.sensitivities(cell.part, metric, attempts)
        trials = {place: Final(scores[row], own) for place, row, own in zip(places, rows, found, strict=True)}
        failed = self._failed.get(cell.origin, ())
        return Finals.of(trials, failed, placed.shape, cell.info, ScoredRows.of(cell.dataset, cell.data))


def _ended_repeats(sweep: Sweep) -> list[int]:
    """For each cell, how many repeats from the first have all their final trials, or a tuning that failed."""

    def count(chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
        counts = np.zeros(sweep.finals.shape[:2], np.int64)
        np.add.at(counts, (sweep.cell_of[chosen], sweep.column("repeat")[chosen]), 1)
        return counts

    tuning, finals = sweep.having(stage="tune"), sweep.having(stage="final")
    waiting = sweep.having(status="pending")
    tuners = [cell.tuner for cell in sweep.cells]
    # A running study's manifest lags behind its records, so a tuning that only seems over may yet go on.
    going_on = waiting | (~sweep.having(status="failed") & (sweep.manifests[0].state != "done"))
    has_no_winner = ((count(tuning) > 0) & (count(tuning & going_on) == 0))[tuners] & (count(finals) == 0)
    ended = has_no_winner | (count(finals & ~waiting) == len(sweep.manifests[0].seeds))
    return list(np.cumprod(ended, axis=1).sum(axis=1).tolist())
