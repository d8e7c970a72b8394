"""What is known about each cell on one metric: its score, its difference from the baseline, its rank."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, isnan
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from models import METRICS
from search.comparison import statistics
from search.comparison.sampling import RowSampling
from search.comparison.statistics import ALPHA, Floats, Summary
from search.comparison.sweep import Sweep

Interval = Literal["auto", "seeds", "rows"]

STEADY = 0.2
"""Seeds barely vary when their sd is under this share of |score| / √rows, about the rows' own error."""
SMALL_STUDY = 400
"""Final trials up to which every cell gets the second interval unasked, and the most read unasked."""


@dataclass(frozen=True, slots=True)
class Measure:
    """A mean over seeds or repeats, of scores or of paired differences. NaN stands for unknown."""

    n: int
    mean: float
    sd: float
    seeds_half: float
    """Half the width of Student's 95% interval."""
    rows_half: float
    """Half the width of the interval that also counts the sampling of the test rows."""
    half: float
    """The one of the two that tables show."""
    counts_rows: bool


@dataclass(frozen=True, slots=True)
class Estimate:
    score: Measure
    diff: Measure
    percent_scale: float
    """Turns a difference into a per cent change from the baseline."""
    p_raw: float
    p_value: float
    """Paired t over seeds, after Holm's correction."""
    p_shown: float
    """The same, but counting the test rows where `diff` does. It decides the verdict."""
    verdict: Literal["better", "worse", "unclear"] | None
    prob_improvement: float
    seeds_needed: float
    rank: Literal["best", "tied"] | None
    """`tied` cannot be told from the best of its group."""


@dataclass(frozen=True)
class _Both:
    """Summaries over seeds and over seeds and rows, and what tables show of them."""

    seeds: Summary
    rows: Summary
    counts_rows: NDArray[np.bool_]
    half: Floats
    p: Floats

    def measures(self) -> list[Measure]:
        seeds = self.seeds
        fields = (seeds.n, seeds.mean, seeds.sd, seeds.half, self.rows.half, self.half, self.counts_rows)
        return [Measure(*values) for values in zip(*(field.tolist() for field in fields), strict=True)]


def sign(metric: str) -> int:
    """1 when more is better, and -1 for a loss."""
    return 1 if METRICS[metric].maximize else -1


def with_companions(metrics: Sequence[str]) -> list[str]:
    """Mere noise lowers the joint NLL, so it is never shown without NLL and accuracy."""
    return list(dict.fromkeys([*metrics, *(["nll", "accuracy"] if "joint_nll" in metrics else [])]))


class Estimator:
    """Corrections count every cell of the sweep, so a filter cannot make a difference significant."""

    def __init__(
        self, sweep: Sweep, baselines: NDArray[np.int64], metrics: Sequence[str], interval: Interval
    ) -> None:
        self.sweep = sweep
        self.baselines = baselines
        self.interval = interval
        self.everywhere = interval == "rows" or (interval == "auto" and sweep.runs.sum() <= SMALL_STUDY)
        self.sampling = RowSampling(sweep, metrics, np.inf if self.everywhere else SMALL_STUDY)
        self.test_rows = np.array([cell.data.rows.get(cell.data.scored_on, 1) for cell in sweep.cells])

    def estimate(self, metric: str, shown: Sequence[int]) -> dict[int, Estimate]:
        values = self.sweep.scores("test", metric)
        score = self._summarise(metric, None)
        diff = self._summarise(metric, self.baselines)
        family = int((~np.isnan(diff.seeds.p)).sum())
        p_shown = statistics.holm(diff.p, family)
        differences = _differences(values, self.baselines)
        reference = statistics.mean_of(self._units(values - differences, self.baselines))
        fields: list[NDArray[Any]] = [
            100 / np.where(reference == 0, np.nan, np.abs(reference)),
            diff.seeds.p,
            statistics.holm(diff.seeds.p),
            p_shown,
            np.select(
                [diff.seeds.n == 0, ~(p_shown < ALPHA), sign(metric) * diff.seeds.mean > 0],
                [np.array(None), np.array("unclear", object), np.array("better", object)],
                np.array("worse", object),
            ),
            statistics.win_share(sign(metric) * differences),
            # More seeds do not shrink the share of the test rows, nor test a gap that seeds do not move.
            np.where(
                (p_shown >= ALPHA) & ~diff.counts_rows, statistics.units_needed(diff.seeds, family), np.nan
            ),
            self._ranks(metric, score.seeds.mean, p_shown, shown),
        ]
        columns: list[list[Any]] = [score.measures(), diff.measures(), *(field.tolist() for field in fields)]
        return {cell: Estimate(*(column[cell] for column in columns)) for cell in shown}

    def _units(self, values: Floats, others: NDArray[np.int64] | None) -> Floats:
        by_repeat = self.sweep.by_repeat
        return statistics.units(values, by_repeat if others is None else by_repeat & by_repeat[others])

    def _summarise(self, metric: str, others: NDArray[np.int64] | None) -> _Both:
        """Each cell's scores, or with `others` its paired differences from the cell named there."""
        values = self.sweep.scores("test", metric)
        size = np.abs(statistics.mean_of(self._units(values, None)))
        seeds = statistics.summarise(
            self._units(values if others is None else _differences(values, others), others)
        )
        steady = (seeds.n > 0) & ~(seeds.sd > STEADY * size / np.sqrt(self.test_rows))
        wanted = {"auto": steady, "seeds": np.zeros_like(steady), "rows": seeds.n > 0}[self.interval]
        variance = np.full(len(values), np.nan)
        for cell in np.flatnonzero(seeds.n > 0 if self.everywhere else wanted).tolist():
            other = None if others is None else int(others[cell])
            variance[cell] = self.sampling.variance(metric, cell, other)
        rows = statistics.widen(seeds, variance)
        counts_rows = wanted & ~np.isnan(variance)
        # With no spread and no predictions, nothing says how far off the figure may be.
        blind = wanted & ~counts_rows & (seeds.sd == 0)
        half = np.select([counts_rows, blind], [rows.half, np.nan], seeds.half)
        return _Both(
            seeds, rows, counts_rows, half, np.select([counts_rows, blind], [rows.p, np.nan], seeds.p)
        )

    def _ranks(self, metric: str, means: Floats, p_baseline: Floats, shown: Sequence[int]) -> NDArray[Any]:
        scored = [cell for cell in shown if not isnan(means[cell])]
        groups = [np.array(group) for group in self.sweep.groups(scored) if len(group) > 1]
        best = np.full(len(means), -1)
        for group in groups:
            best[group] = group[np.argmax(sign(metric) * means[group])]
        cells = np.arange(len(means))
        p = self._summarise(metric, np.where(best == cells, -1, best)).p
        sizes = Counter(self.sweep.cells[cell].group for cell in cells[~np.isnan(means)])
        for group in groups:
            # The best was picked after seeing the scores, so any pair of the group might have been tested.
            p[group] = statistics.holm(p[group], comb(sizes[self.sweep.cells[group[0]].group], 2))
        # A pair that was already judged as cell and baseline keeps that verdict.
        p = np.select(
            [self.baselines == best, self.baselines[best] == cells], [p_baseline, p_baseline[best]], p
        )
        ranks = np.full(len(means), None, object)
        ranks[(best >= 0) & ~(p < ALPHA)] = "tied"
        ranks[(best >= 0) & (means == means[best])] = "best"
        return ranks


def _differences(values: Floats, others: NDArray[np.int64]) -> Floats:
    return np.where(others[:, None, None] >= 0, values - values[others], np.nan)
