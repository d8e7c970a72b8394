"""What is known about each cell on one metric: its score, its difference from the baseline, its rank."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import comb, isnan, nan
from typing import Literal, NamedTuple, get_args

import numpy as np
import scipy
from numpy.typing import NDArray

from models.metrics.declared import metric_of
from search.comparison.judge import Judge, sign
from search.comparison.sweep import Sweep
from search.deciding.boundaries import ALPHA
from search.deciding.difference import Difference, Verdict
from search.deciding.evidence import Evidence
from search.deciding.finals import Floats, mean_of
from search.deciding.rule import Look

Interval = Literal["auto", "rows", "seeds"]
"""A score's interval: with the test `rows`, on the `seeds` alone, or the first that can be had."""
Rank = Literal["best", "tied", "unclear", "untested"]
"""`tied` is shown to be near the best. `unclear` is shown neither to be near it nor to be worse."""

NEAR = 0.02
"""How far behind the best a score from 0 to 1 may be to count as near it, where no margin is stated."""


@dataclass(frozen=True)
class Means:
    """Over seeds or repeats, with an entry a cell. Student's 95% interval is `mean ± half`."""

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


def summarise(values: Floats) -> Means:
    """Of each row of [cells, units]."""
    n = (~np.isnan(values)).sum(axis=1)
    mean = mean_of(values)
    freedom = np.where(n > 1, n - 1, np.nan)
    # Measured from a value of the row, so that equal values give an sd of exactly zero.
    shifted = values - np.fmax.reduce(values, axis=1, keepdims=True)
    sd = np.sqrt(np.nansum((shifted - mean_of(shifted)[:, None]) ** 2, axis=1) / freedom)
    return Means(n, mean, sd, scipy.special.stdtrit(freedom, 1 - ALPHA / 2) * sd / np.sqrt(freedom + 1))


def win_share(gains: Floats) -> Floats:
    """The share of pairs in [cells, repeats, seeds] that gained. A tie counts as half."""
    return mean_of((np.sign(gains).reshape(len(gains), gains.shape[1] * gains.shape[2]) + 1) / 2)


class Score(NamedTuple):
    """A mean over seeds or repeats. NaN stands for unknown."""

    n: int
    mean: float
    sd: float
    half: float
    """Half the width of its 95% interval."""


@dataclass(frozen=True, slots=True)
class Estimate:
    score: Score
    diff: Difference
    pairs: int
    """The seeds or repeats that `diff` rests on."""
    percent_scale: float
    """Turns a difference into a per cent change from the baseline."""
    prob_improvement: float
    ranks: Mapping[int, Rank | None]
    """In each set of rivals that it belongs to, by the keys of `Sweep.rivals`. None if shown to be worse."""

    @property
    def verdict(self) -> Verdict | None:
        return self.diff.verdict if self.pairs else None

    @property
    def rank(self) -> Rank | None:
        return highest(self.ranks.values())

    @property
    def seeds_needed(self) -> float:
        """To settle an unclear difference, where more would."""
        diff = self.diff
        if not diff.is_tested or diff.verdict != "unclear" or diff.is_sequential or diff.lacks_rows:
            return nan
        return diff.draws_needed(self.pairs)

    @property
    def rows_needed(self) -> float:
        """The test rows that would settle it, where no number of seeds or repeats would."""
        return self.diff.rows_needed if self.diff.lacks_rows else nan


def with_companions(metrics: Sequence[str]) -> list[str]:
    """Mere noise lowers the joint NLL, so it is never shown without NLL and accuracy."""
    return list(dict.fromkeys([*metrics, *(["nll", "accuracy"] if "joint_nll" in metrics else [])]))


def nearness(sweep: Sweep, metric: str) -> float:
    return sweep.margin(metric) or NEAR * (metric_of(metric).span == 1)


class Estimator:
    """Corrections count every cell of the sweep, so a filter cannot make a difference significant."""

    def __init__(
        self, judge: Judge, baselines: NDArray[np.int64], looks: Mapping[int, Look], metric: str
    ) -> None:
        self.sweep = sweep = judge.sweep
        self.judge = judge
        self.baselines = baselines
        self.looks = looks
        self.metric = metric
        self.families = np.full(len(baselines), (baselines >= 0).sum())
        if sweep.is_sequential:
            # The study decided its own comparisons by their number, whatever further test sets it has.
            self.families[: sweep.own_cells] = (baselines[: sweep.own_cells] >= 0).sum()
        self.from_baseline = cache(self._from_baseline)

    def estimate(self, shown: Sequence[int], interval: Interval) -> dict[int, Estimate]:
        sweep, metric, others = self.sweep, self.metric, self.baselines
        values = sweep.scores("test", metric)
        scores = summarise(units(values, sweep.by_repeat))
        differences = np.where(others[:, None, None] >= 0, values - values[others], np.nan)
        for cell, look in self.looks.items():
            if look.repeats:
                differences[cell, look.repeats :] = np.nan
        references = units(values - differences, sweep.by_repeat & sweep.by_repeat[others])
        pairs, reference = (~np.isnan(references)).sum(axis=1), np.abs(mean_of(references))
        percent_scales = 100 / np.where(reference == 0, np.nan, reference)
        wins = win_share(sign(metric) * differences)
        ranks = self._ranks(scores.mean, shown)

        found = {}
        for cell in shown:
            half = nan if interval == "seeds" else self.judge.half_width(metric, cell)
            if isnan(half) and interval != "rows":
                half = float(scores.half[cell]) or nan  # With no spread, nothing says how far off it may be.
            score = Score(int(scores.n[cell]), float(scores.mean[cell]), float(scores.sd[cell]), half)
            paired = int(pairs[cell]), float(percent_scales[cell]), float(wins[cell])
            found[cell] = Estimate(score, self.from_baseline(cell), *paired, ranks[cell])
        return found

    def _from_baseline(self, cell: int) -> Difference:
        other, family = int(self.baselines[cell]), int(self.families[cell])
        if other < 0:
            return Difference(Evidence())
        if cell in self.looks:
            return self.judge.at_look(self.metric, cell, other, family, self.looks[cell].repeats)
        return self.judge.difference(self.metric, [self.judge.pair(self.metric, cell, other)], family)

    def _ranks(self, means: Floats, shown: Sequence[int]) -> list[dict[int, Rank | None]]:
        ranks: list[dict[int, Rank | None]] = [{} for _ in means]
        scored, gains = ~np.isnan(means), sign(self.metric) * self.sweep.scores("test", self.metric)
        # The best was picked after seeing the scores, so any pair of rivals might have been tested.
        pairs = np.zeros(len(means), int)
        for members in self.sweep.rivals(np.flatnonzero(scored).tolist()).values():
            pairs[members] = np.maximum(pairs[members], comb(len(members), 2))
        for host, members in self.sweep.rivals([cell for cell in shown if scored[cell]]).items():
            standings = self.sweep.on_equal_repeats(gains, members, sign(self.metric) * means[members])
            best = members[np.argmax(standings)]
            for cell, standing in zip(members, standings, strict=True) if len(members) > 1 else ():
                leads = standing == standings.max()
                ranks[cell][host] = "best" if leads else self._behind(cell, best, pairs[host])
        return ranks

    def _behind(self, cell: int, best: int, family: int) -> Rank | None:
        """A pair that was already judged as cell and baseline keeps that interval."""
        if self.baselines[cell] == best:
            least, most = self.from_baseline(cell).gains
        elif self.baselines[best] == cell:
            most, least = (-gain for gain in self.from_baseline(best).gains)
        else:
            pair = self.judge.pair(self.metric, cell, best)
            least, most = self.judge.difference(self.metric, [pair], int(family)).gains
        if isnan(least):
            return "untested"
        return "tied" if least > -nearness(self.sweep, self.metric) else None if most < 0 else "unclear"


def highest(ranks: Iterable[Rank | None]) -> Rank | None:
    found = set(ranks)
    return next((rank for rank in get_args(Rank) if rank in found), None)
