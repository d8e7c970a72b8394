"""The effect of each axis, averaged over the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from search.comparison.judge import Judge
from search.comparison.sweep import Sweep
from search.deciding.baselines import GROUP_AXES, ROW_AXES, keys
from search.deciding.difference import Difference, Verdict
from search.deciding.evidence import Pair

Cells = tuple[int, int]
"""A cell with some value of an axis, and one with the reference value that is otherwise the same."""
Place = tuple[tuple[str, Any], ...]
"""Values of the axes that form groups, such as the data set and the shots."""


@dataclass(frozen=True)
class Effect:
    axis: str
    value: Any
    reference: Any
    pairs: int
    n: int
    """The most seeds or repeats that any of its pairs has."""
    average: Difference
    by_place: Mapping[Place, Difference]
    reversal: Mapping[Place, Difference]
    """Two places where it is shown to have opposite signs, the higher first. Empty when there are none."""

    @property
    def verdict(self) -> Verdict:
        return self.average.verdict


def effects(judge: Judge, cells: Sequence[int], baseline: Mapping[str, Any], metric: str) -> list[Effect]:
    """Of each value against its axis's reference. The intervals hold for all the study's effects at once."""
    sweep = judge.sweep
    axes = {axis: values for axis, values in sweep.axes.items() if axis not in ROW_AXES}
    family = sum(len(values) - 1 for values in axes.values())
    scored = [cell for cell in cells if sweep.runs[cell]]
    found = []
    for axis, values in axes.items():
        reference = baseline.get(axis, [] if [] in values else next(iter(values), None))
        for value in values:
            pairs = [] if value == reference else list(_pairs(sweep, scored, axis, value, reference))
            averager = _Averager(judge, metric, axis, pairs)
            if averager.places:
                average, parts = averager.over(list(averager.places), family), averager.in_parts()
                counts = sum(map(len, averager.places.values())), averager.n
                found.append(Effect(axis, value, reference, *counts, average, parts[-1], _reversal(parts)))
    return found


def _pairs(sweep: Sweep, cells: Sequence[int], axis: str, value: Any, reference: Any) -> Iterator[Cells]:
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
            placed = sweep.cells[position].placed
            matches = (each for key in keys(placed, shared) for each in index.get(key, ()))
            yield from ((position, match) for match in dict.fromkeys(matches))


class _Averager:
    """Every place weighs the same, and so does every pair within a place."""

    def __init__(self, judge: Judge, metric: str, axis: str, pairs: Sequence[Cells]) -> None:
        self._judge, self._metric, sweep = judge, metric, judge.sweep
        self._axes = [name for name in GROUP_AXES if name != axis and len(sweep.axes.get(name, ())) > 1]
        self.places: dict[Place, list[Pair]] = {}
        self.n = 0
        for cells in pairs:
            pair, read = judge.pair(metric, *cells), [sweep.cells[cell].axes for cell in cells]
            if pair.paired.any():
                place = tuple(
                    (name, next((a[name] for a in read if a[name] is not None), None)) for name in self._axes
                )
                self.places.setdefault(place, []).append(pair)
                units = pair.paired.any(axis=1) if sweep.by_repeat[list(cells)].all() else pair.paired
                self.n = max(self.n, int(units.sum()))

    def over(self, places: Sequence[Place], family: int) -> Difference:
        pairs = [
            pair._replace(weight=1 / len(places) / len(self.places[place]))
            for place in places
            for pair in self.places[place]
        ]
        return self._judge.difference(self._metric, pairs, family)

    def in_parts(self) -> list[dict[Place, Difference]]:
        """By each axis that forms groups, and last by all of them. Each is corrected for its parts."""
        found = []
        for axes in dict.fromkeys([*((name,) for name in self._axes), tuple(self._axes)]):
            parts: dict[Place, list[Place]] = {}
            for place in self.places:
                parts.setdefault(tuple(pair for pair in place if pair[0] in axes), []).append(place)
            found.append({part: self.over(places, len(parts)) for part, places in parts.items()})
        return found


def _reversal(partings: Sequence[Mapping[Place, Difference]]) -> dict[Place, Difference]:
    """Each side's interval must miss zero, since mere noise has both signs."""
    for averages in partings:
        sure = {part: each.mean for part, each in averages.items() if each.ends[0] * each.ends[1] > 0}
        if sure and min(sure.values()) < 0 < max(sure.values()):
            ends = max(sure, key=sure.__getitem__), min(sure, key=sure.__getitem__)
            return {part: averages[part] for part in ends}
    return {}
