"""The effect of each axis, averaged over the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import nan, sqrt
from typing import Any

import numpy as np
from scipy.special import stdtrit

from search.comparison import statistics
from search.comparison.estimates import sign
from search.comparison.sweep import Sweep
from search.deciding.baselines import GROUP_AXES, ROW_AXES, keys
from search.deciding.boundaries import ALPHA
from search.deciding.rule import Verdict, half_width, never_moves, verdict

Pair = tuple[int, int]
"""A cell with some value of an axis, and one with the reference value that is otherwise the same."""
Place = tuple[tuple[str, Any], ...]
"""Values of the axes that form groups, such as the data set and the shots."""


@dataclass(frozen=True)
class Average:
    mean: float
    half: float
    n: int
    """The most seeds or repeats that any of its pairs has."""


@dataclass(frozen=True)
class Effect:
    axis: str
    value: Any
    reference: Any
    pairs: int
    average: Average
    verdict: Verdict
    by_place: Mapping[Place, Average]
    reversal: Mapping[Place, Average]
    """Two places where it is shown to have opposite signs, the higher first. Empty when there are none."""


def effects(sweep: Sweep, cells: Sequence[int], baseline: Mapping[str, Any], metric: str) -> list[Effect]:
    """Of each value against its axis's reference. The intervals hold for all the study's effects at once."""
    axes = {axis: values for axis, values in sweep.axes.items() if axis not in ROW_AXES}
    family = sum(len(values) - 1 for values in axes.values())
    scored = [cell for cell in cells if sweep.runs[cell]]
    found = []
    for axis, values in axes.items():
        reference = baseline.get(axis, [] if [] in values else next(iter(values), None))
        for value in values:
            pairs = [] if value == reference else list(_pairs(sweep, scored, axis, value, reference))
            averager = _Averager(sweep, metric, axis, pairs)
            if averager.places:
                average = averager.over(averager.places, family)
                judged = verdict(sign(metric) * average.mean, average.half, sweep.margin(metric))
                parts = averager.in_parts()
                found.append(
                    Effect(
                        axis, value, reference, averager.pairs, average, judged, parts[-1], _reversal(parts)
                    )
                )
    return found


def _pairs(sweep: Sweep, cells: Sequence[int], axis: str, value: Any, reference: Any) -> Iterator[Pair]:
    """Two cells are the same if they agree on the other axes that both read."""
    changed: dict[tuple[str, ...], list[int]] = {}
    unchanged: dict[tuple[str, ...], list[int]] = {}
    for position in cells:
        cell = sweep.cells[position].placed
        is_reference = reference in cell.stands_for(axis)
        if is_reference or value in cell.stands_for(axis):
            reads = tuple(name for name, own in cell.axes.items() if name != axis and own is not None)
            (unchanged if is_reference else changed).setdefault(reads, []).append(position)
    for own, other in product(changed, unchanged):
        shared = [name for name in own if name in other]
        index: dict[tuple[str, ...], list[int]] = {}
        for position in unchanged[other]:
            for key in keys(sweep.cells[position].placed, shared):
                index.setdefault(key, []).append(position)
        for position in changed[own]:
            matches = (
                each for key in keys(sweep.cells[position].placed, shared) for each in index.get(key, ())
            )
            yield from ((position, match) for match in dict.fromkeys(matches))


class _Averager:
    """Every place weighs the same, and so does every pair within a place."""

    def __init__(self, sweep: Sweep, metric: str, axis: str, pairs: Sequence[Pair]) -> None:
        self._sweep = sweep
        own, other = np.array(pairs, int).reshape(-1, 2).T
        scores = sweep.scores("test", metric)
        self._units = statistics.units(
            scores[own] - scores[other], sweep.by_repeat[own] & sweep.by_repeat[other]
        )
        folds = (sweep.cells[cell].data.folds for cell in own)
        self._is_fixed = np.array(list(map(never_moves, self._units, folds)), bool)
        self._test_rows = sweep.test_rows[own]
        self._axes = [name for name in GROUP_AXES if name != axis and len(sweep.axes.get(name, ())) > 1]
        self._rows: dict[Place, list[int]] = {}
        for row in np.flatnonzero(~np.isnan(self._units).all(axis=1)).tolist():
            read = [sweep.cells[cell].axes for cell in pairs[row]]
            place = tuple(
                (name, next((a[name] for a in read if a[name] is not None), None)) for name in self._axes
            )
            self._rows.setdefault(place, []).append(row)
        self.places = list(self._rows)
        self.pairs = sum(map(len, self._rows.values()))

    def over(self, places: Sequence[Place], family: int) -> Average:
        """Pairs of one repeat share their rows, and often a cell, so the repeat is the independent unit.

        With as many units in every pair this is the paired t interval of their average. Otherwise each unit
        adds what it moves the average by, and the degrees of freedom are Satterthwaite's.
        """
        rows = [row for place in places for row in self._rows[place]]
        weights = np.array(
            [1 / len(places) / len(self._rows[place]) for place in places for _ in self._rows[place]]
        )
        units = self._units[rows]
        pairs = statistics.summarise(units)
        mean, n = float(weights @ pairs.mean), pairs.n
        if n.min() < 2 or (mean and (self._is_fixed[rows] | (pairs.sd == 0)).all()):
            return Average(mean, nan, int(n.max()))
        moves = np.nan_to_num(units - pairs.mean[:, None]) * (weights / np.sqrt(n * (n - 1)))[:, None]
        error = float(np.linalg.norm(moves.sum(axis=0)))
        counts = np.unique(n)
        parts = np.array([np.square(moves[n == count].sum(axis=0)).sum() for count in counts])
        freedom = parts.sum() ** 2 / (parts**2 / (counts - 1)).sum() if parts.any() else np.inf
        like = int(min(freedom + 1e-6, n.max() - 1)) + 1
        if self._sweep.is_sequential:
            half = half_width(like, error * sqrt(like), int(self._test_rows[rows].max()), family)
        else:
            half = float(stdtrit(like - 1, 1 - ALPHA / 2 / family)) * error
        return Average(mean, half, int(n.max()))

    def in_parts(self) -> list[dict[Place, Average]]:
        """By each axis that forms groups, and last by all of them. Each is corrected for its parts."""
        found = []
        for axes in dict.fromkeys([*((name,) for name in self._axes), tuple(self._axes)]):
            parts: dict[Place, list[Place]] = {}
            for place in self.places:
                parts.setdefault(tuple(pair for pair in place if pair[0] in axes), []).append(place)
            found.append({part: self.over(places, len(parts)) for part, places in parts.items()})
        return found


def _reversal(partings: Sequence[Mapping[Place, Average]]) -> dict[Place, Average]:
    """Each side's interval must miss zero, since mere noise has both signs."""
    for averages in partings:
        sure = {part: each.mean for part, each in averages.items() if abs(each.mean) > each.half}
        if sure and min(sure.values()) < 0 < max(sure.values()):
            ends = max(sure, key=sure.__getitem__), min(sure, key=sure.__getitem__)
            return {part: averages[part] for part in ends}
    return {}
