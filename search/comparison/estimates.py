"""What is known about each cell on one metric: its score, its difference from the baseline, its rank."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import comb, isnan
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from models.metrics.declared import metric_of
from search.comparison import statistics
from search.comparison.measures import Cells, Interval, Measure, Measurer, Measures
from search.comparison.statistics import Floats
from search.comparison.sweep import Sweep
from search.deciding.boundaries import ALPHA
from search.deciding.rule import Look, Verdict, mean_of, verdict

Rank = Literal["best", "tied", "untested"]
"""`tied` is not significantly worse than the best. `untested` has a worse mean, and could not be tested."""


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
    """The same, but counting the test rows where `diff` does. It gives the verdict, except under `decide`."""
    verdict: Verdict | None
    prob_improvement: float
    seeds_needed: float
    ranks: Mapping[int, Rank | None]
    """In each set of rivals that it belongs to, by the keys of `Sweep.rivals`."""

    @property
    def rank(self) -> Rank | None:
        return highest(self.ranks.values())


def sign(metric: str) -> int:
    """1 when more is better, and -1 for a loss."""
    return 1 if metric_of(metric).maximize else -1


def with_companions(metrics: Sequence[str]) -> list[str]:
    """Mere noise lowers the joint NLL, so it is never shown without NLL and accuracy."""
    return list(dict.fromkeys([*metrics, *(["nll", "accuracy"] if "joint_nll" in metrics else [])]))


class Estimator:
    """Corrections count every cell of the sweep, so a filter cannot make a difference significant."""

    def __init__(
        self,
        sweep: Sweep,
        baselines: Cells,
        looks: Mapping[int, Look],
        metrics: Sequence[str],
        interval: Interval,
    ) -> None:
        self.sweep = sweep
        self.baselines = baselines
        self.looks = looks
        self.measurer = Measurer(sweep, metrics, interval)

    def estimate(self, metric: str, shown: Sequence[int]) -> dict[int, Estimate]:
        values = self.sweep.scores("test", metric)
        score = self.measurer.plain(metric, values)
        differences = _differences(values, self.baselines)
        for cell, look in self.looks.items():
            if look.repeats:  # Before its first look, a comparison shows what it has, with no interval.
                differences[cell, look.repeats :] = np.nan
        judge = self._by_intervals if self.sweep.is_sequential else self._by_tests
        diff, p_shown, verdicts, needed = judge(metric, differences)
        reference = mean_of(self.measurer.units(values - differences, self.baselines))
        fields: list[NDArray[Any]] = [
            100 / np.where(reference == 0, np.nan, np.abs(reference)),
            diff.seeds.p,
            statistics.holm(diff.seeds.p),
            p_shown,
            np.where(diff.seeds.n > 0, np.array(verdicts, object), np.array(None)),
            statistics.win_share(sign(metric) * differences),
            needed,
        ]
        columns: list[list[Any]] = [score.each(), diff.each(), *(field.tolist() for field in fields)]
        is_tested = ~np.isnan(diff.half if self.sweep.is_sequential else p_shown)
        differs = np.where(is_tested, np.isin(verdicts, ["better", "worse"]), np.nan)
        columns.append(self._ranks(metric, score.seeds.mean, differs, shown))
        return {cell: Estimate(*(column[cell] for column in columns)) for cell in shown}

    def _by_tests(self, metric: str, differences: Floats) -> tuple[Measures, Floats, list[Verdict], Floats]:
        """Gives the differences, their p-values, their verdicts, and the units that would settle them."""
        diff = self.measurer.plain(metric, differences, self.baselines)
        family = int((~np.isnan(diff.seeds.p)).sum())
        p_shown = statistics.holm(diff.p, family)
        verdicts: list[Verdict] = [
            ("better" if gain > 0 else "worse") if p < ALPHA else "unclear"
            for gain, p in zip(sign(metric) * diff.seeds.mean, p_shown, strict=True)
        ]
        # More seeds do not shrink the share of the test rows, nor test a gap that seeds do not move.
        needed = np.where(
            (p_shown >= ALPHA) & ~diff.counts_rows, statistics.units_needed(diff.seeds, family), np.nan
        )
        return diff, p_shown, verdicts, needed

    def _by_intervals(
        self, metric: str, differences: Floats
    ) -> tuple[Measures, Floats, list[Verdict], Floats]:
        """The same under `decide`. Repeats were stopped by their scores, so a p-value would mislead."""
        family = np.full(len(differences), (self.baselines >= 0).sum())
        # The study decided its own comparisons by their number, whatever further test sets it has.
        family[: self.sweep.own_cells] = (self.baselines[: self.sweep.own_cells] >= 0).sum()
        diff = self.measurer.sequential(metric, differences, self.baselines, family)
        early = [cell for cell, look in self.looks.items() if not look.repeats]
        for half in (diff.half, diff.seeds.half, diff.rows.half):
            half[early] = np.nan
        diff = replace(diff, counts_rows=diff.counts_rows & ~np.isnan(diff.half))
        gains, margin = sign(metric) * diff.seeds.mean, self.sweep.margin(metric)
        verdicts = [verdict(gain, half, margin) for gain, half in zip(gains, diff.half, strict=True)]
        nothing = np.full(len(differences), np.nan)
        return diff, nothing, verdicts, nothing

    def _ranks(
        self, metric: str, means: Floats, from_baseline: Floats, shown: Sequence[int]
    ) -> list[dict[int, Rank | None]]:
        """`from_baseline` is 1 where a cell was told from its baseline, 0 where not, and NaN if untested."""
        ranks: list[dict[int, Rank | None]] = [{} for _ in means]
        scored, gains = ~np.isnan(means), sign(metric) * self.sweep.scores("test", metric)
        sets = self.sweep.rivals([cell for cell in shown if scored[cell]])
        # The best was picked after seeing the scores, so any pair of rivals might have been tested.
        pairs = np.zeros(len(means), int)
        for members in self.sweep.rivals(np.flatnonzero(scored).tolist()).values():
            pairs[members] = np.maximum(pairs[members], comb(len(members), 2))
        for apart in _disjoint({host: members for host, members in sets.items() if len(members) > 1}):
            best, merits, family = np.full(len(means), -1), sign(metric) * means, np.ones(len(means), int)
            for host, members in apart.items():
                merits[members] = self.sweep.on_equal_repeats(gains, members, merits[members])
                best[members], family[members] = members[np.argmax(merits[members])], pairs[host]
            differs = self._from_the_best(metric, best, apart.values(), family)
            # A pair that was already judged as cell and baseline keeps that verdict.
            differs = np.select(
                [self.baselines == best, self.baselines[best] == np.arange(len(means))],
                [from_baseline, from_baseline[best]],
                differs,
            )
            for host, members in apart.items():
                for cell in members:
                    ranks[cell][host] = (
                        "best" if merits[cell] == merits[best[cell]] else _behind(differs[cell])
                    )
        return ranks

    def _from_the_best(self, metric: str, best: Cells, sets: Iterable[list[int]], family: Cells) -> Floats:
        others = np.where(best == np.arange(len(best)), -1, best)
        differences = _differences(self.sweep.scores("test", metric), others)
        if self.sweep.is_sequential:
            found = self.measurer.sequential(metric, differences, others, family)
            return np.where(np.isnan(found.half), np.nan, np.abs(found.seeds.mean) > found.half)
        p = self.measurer.plain(metric, differences, others).p
        for members in sets:
            p[members] = statistics.holm(p[members], family[members[0]])
        return np.where(np.isnan(p), np.nan, p < ALPHA)


def _behind(differs: float) -> Rank | None:
    """The rank of a cell whose mean is not the best."""
    if isnan(differs):
        return "untested"
    return None if differs else "tied"


def _disjoint(sets: Mapping[int, list[int]]) -> list[dict[int, list[int]]]:
    """The sets in a few lots, within each of which no cell occurs twice."""
    lots: list[dict[int, list[int]]] = []
    first_free: Counter[int] = Counter()
    for host, members in sets.items():
        at = max(first_free[cell] for cell in members)
        lots += [{}] * (at == len(lots))
        lots[at][host] = members
        for cell in members:
            first_free[cell] = at + 1
    return lots


def highest(ranks: Iterable[Rank | None]) -> Rank | None:
    found = set(ranks)
    return next((rank for rank in get_args(Rank) if rank in found), None)


def _differences(values: Floats, others: Cells) -> Floats:
    return np.where(others[:, None, None] >= 0, values - values[others], np.nan)
