"""Which cell each cell is compared with."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from search.hashing import canonical
from search.store.manifest import CellInfo

LABEL_BUDGETS = ("shots", "acquire_labels")
"""Cells that differ in these saw different amounts of data, and so do not compete."""
ROW_AXES = ("dataset", "test")
"""Cells that differ in these were scored on different rows, and so are never paired."""
GROUP_AXES = (*ROW_AXES, *LABEL_BUDGETS)

Axes = Mapping[str, Sequence[Any]]


class Placed(NamedTuple):
    """Where a cell stands on the axes of a table."""

    dataset: str
    axes: Mapping[str, Any]
    also: Mapping[str, Sequence[Any]]

    def stands_for(self, name: str) -> list[Any]:
        """Its value of an axis, and the others that would give the same cell. None stands for them all."""
        return [self.axes[name], *self.also.get(name, ())]


def placed_axes(cell: CellInfo, axes: Axes) -> dict[str, Any]:
    """A variant may fix its own shots, and still belongs with the cells that have as many."""
    own = {name: cell.settings.get(name) for name in LABEL_BUDGETS}
    return cell.axes | {name: value for name, value in own.items() if value in axes.get(name, ())}


def assumed_baselines(axes: Axes) -> list[dict[str, Any]]:
    """Of a study that names none: the first value of its leading axis.

    The cells that have that value are compared with the first of their group.
    """
    varying = [name for name in axes if len(axes[name]) > 1]
    arms = [
        name for name in dict.fromkeys(["variant", "method", *axes]) if name not in (*GROUP_AXES, "study")
    ]
    order = [name for name in (*arms, "study", *LABEL_BUDGETS) if name in varying]
    firsts = {name: axes[name][0] for name in order if name in arms}
    return [{name: axes[name][0]} for name in order[:1]] + [firsts] * (len(firsts) > 1)


def own_baselines(cells: Sequence[CellInfo], axes: Axes, stated: Mapping[str, Any]) -> dict[int, int]:
    """For each of one study's cells that has a baseline, the position of that baseline."""
    placed = [Placed(cell.dataset, placed_axes(cell, axes), cell.also) for cell in cells]
    found: dict[int, int] = {}
    for baseline in [stated] if stated else assumed_baselines(axes):
        found = baselines_of(placed, list(axes), baseline) | found
    return dict(sorted(found.items()))


def baselines_of(cells: Sequence[Placed], axes: Sequence[str], baseline: Mapping[str, Any]) -> dict[int, int]:
    """A cell's baseline has the baseline's values, and the cell's own on the other axes that both read.

    Among several, the one that agrees on the most axes wins, then one of the cell's own folder, then the
    first in the study's order. A cell that is its own baseline has none.
    """
    matcher = _Matcher(cells, axes, baseline)
    found = {position: matcher.match(position) for position in range(len(cells) if baseline else 0)}
    return {position: other for position, other in found.items() if other not in (-1, position)}


class _Matcher:
    def __init__(self, cells: Sequence[Placed], axes: Sequence[str], baseline: Mapping[str, Any]) -> None:
        self.cells = cells
        self.baseline = baseline
        self.others = [name for name in axes if name not in (*baseline, "dataset")]
        self.candidates: dict[tuple[str, ...], list[int]] = {}
        """By the axes that they read."""
        for position, cell in enumerate(self.cells):
            if all(cell.axes[n] is None or value in cell.stands_for(n) for n, value in baseline.items()):
                reads = tuple(name for name in (*baseline, *self.others) if cell.axes[name] is not None)
                self.candidates.setdefault(reads, []).append(position)
        self.index = cache(self._index)

    def match(self, position: int) -> int:
        found = []
        for reads in self.candidates:
            named = sum(name in reads for name in self.baseline)
            shared = tuple(n for n in self.others if n in reads and self.cells[position].axes[n] is not None)
            for axes in dict.fromkeys([shared, tuple(name for name in shared if name != "study")]):
                index = self.index(reads, axes)
                candidate = next(
                    (index[key] for key in keys(self.cells[position], axes) if key in index), None
                )
                if candidate is not None:
                    found.append((-named, -len(axes), candidate))
        return min(found)[-1] if found else -1

    def _index(self, reads: tuple[str, ...], axes: tuple[str, ...]) -> dict[tuple[str, ...], int]:
        candidates = reversed(self.candidates[reads])
        return {key: position for position in candidates for key in keys(self.cells[position], axes)}


def keys(cell: Placed, axes: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Two cells agree on their data set and on these axes if they have a key in common."""
    return product([cell.dataset], *(map(canonical, cell.stands_for(name)) for name in axes))
