"""Means with their intervals, for many cells at once: over seeds or repeats, and also over the test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from search.comparison import statistics
from search.comparison.sampling import RowSampling
from search.comparison.statistics import Floats, Summary
from search.comparison.sweep import Sweep
from search.deciding.boundaries import ALPHA, nominal_level
from search.deciding.rule import mean_of, never_moves, standard_error

Interval = Literal["auto", "seeds", "rows"]
Cells = NDArray[np.int64]
Flags = NDArray[np.bool_]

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
    """Half the width of Student's 95% interval. For a difference under `decide`, of the one that decides."""
    rows_half: float
    """Half the width of the interval that also counts the sampling of the test rows."""
    half: float
    """The one of the two that tables show."""
    counts_rows: bool
    rows_error: float
    """The standard error that comes from the test rows, which no number of seeds shrinks."""


@dataclass(frozen=True)
class Measures:
    """Summaries over seeds and over seeds and rows, and what tables show of them."""

    seeds: Summary
    rows: Summary
    counts_rows: Flags
    half: Floats
    p: Floats
    rows_error: Floats

    def each(self) -> list[Measure]:
        seeds = self.seeds
        fields = (seeds.n, seeds.mean, seeds.sd, seeds.half, self.rows.half, self.half, self.counts_rows)
        columns = (field.tolist() for field in (*fields, self.rows_error))
        return [Measure(*values) for values in zip(*columns, strict=True)]


class Measurer:
    """Values are [cells, repeats, seeds]. `others` names the cell that each was subtracted from, or -1."""

    def __init__(self, sweep: Sweep, metrics: Sequence[str], interval: Interval) -> None:
        self.sweep = sweep
        self.interval = interval
        self.everywhere = interval == "rows" or (interval == "auto" and sweep.runs.sum() <= SMALL_STUDY)
        self.sampling = RowSampling(sweep, metrics, np.inf if self.everywhere else SMALL_STUDY)

    def units(self, values: Floats, others: Cells | None = None) -> Floats:
        by_repeat = self.sweep.by_repeat
        return statistics.units(values, by_repeat if others is None else by_repeat & by_repeat[others])

    def plain(self, metric: str, values: Floats, others: Cells | None = None) -> Measures:
        """With 95% intervals, for a number of units that was fixed beforehand."""
        size = np.abs(mean_of(self.units(self.sweep.scores("test", metric))))
        seeds = statistics.summarise(self.units(values, others))
        steady = (seeds.n > 0) & ~(seeds.sd > STEADY * size / np.sqrt(self.sweep.test_rows))
        return self._with_rows(metric, seeds, others, steady, seeds.sd == 0, np.array(ALPHA))

    def sequential(self, metric: str, differences: Floats, others: Cells, family: Cells) -> Measures:
        """With intervals that hold for a whole family of comparisons, however their repeats were stopped."""
        sweep, units = self.sweep, self.units(differences, others)
        seeds = statistics.summarise(units)
        fixed = np.array(
            [never_moves(own, cell.data.folds) for own, cell in zip(units, sweep.cells, strict=True)]
        )
        # Looking again at a difference that never moves takes no further risk.
        levels = np.where(fixed, ALPHA / np.maximum(family, 1), list(map(nominal_level, seeds.n, family)))
        errors = list(map(standard_error, seeds.n, seeds.sd, sweep.test_rows))
        half = -stdtrit(seeds.n - 1, levels / 2) * errors
        return self._with_rows(
            metric, replace(seeds, half=half, p=half * np.nan), others, fixed, fixed, levels
        )

    def _with_rows(
        self, metric: str, seeds: Summary, others: Cells | None, steady: Flags, still: Flags, level: Floats
    ) -> Measures:
        """`auto` counts the test rows for the `steady` cells. The `still` ones have no spread at all."""
        wanted = {"auto": steady, "seeds": np.zeros_like(steady), "rows": seeds.n > 0}[self.interval]
        variance = np.full(len(wanted), np.nan)
        for cell in np.flatnonzero(seeds.n > 0 if self.everywhere else wanted).tolist():
            other = None if others is None else int(others[cell])
            variance[cell] = self.sampling.variance(metric, cell, other)
        rows = statistics.widen(seeds, variance, level)
        counts_rows = wanted & ~np.isnan(variance)
        # With no spread and no predictions, nothing says how far off the figure may be.
        blind = wanted & ~counts_rows & still
        half = np.select([counts_rows, blind], [rows.half, np.nan], seeds.half)
        p = np.select([counts_rows, blind], [rows.p, np.nan], seeds.p)
        return Measures(seeds, rows, counts_rows, half, p, np.sqrt(variance))
