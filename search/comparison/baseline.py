"""Which cell each cell is compared with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search.comparison.sweep import GROUP_AXES, LABEL_BUDGETS, Sweep
from search.comparison.values import describe, resolve, show
from search.errors import StudyError


@dataclass(frozen=True)
class Baselines:
    of: NDArray[np.int64]
    """The position of each cell's baseline; -1 where it has none, or is its own."""
    names: tuple[str, ...]
    """Such as `method=prompt`. Several folders may each bring their own."""
    assumed: bool
    """Nobody stated a baseline."""


def find_baselines(sweep: Sweep, chosen: Mapping[str, Any]) -> Baselines:
    """`chosen` replaces the studies' own baselines. A folder that states none takes the first one stated."""
    override = {name: _one_value(sweep, name, typed) for name, typed in chosen.items()}
    stated = next((manifest.baseline for manifest in sweep.manifests if manifest.baseline), {})
    fallback = stated or _first_value(sweep)
    of = np.full(len(sweep.cells), -1)
    names = []
    for source in sweep.sources:
        baseline = override or source.manifest.baseline or fallback
        if baseline:
            names.append(describe(baseline))
            matcher = _Matcher(sweep, baseline)
            for position, cell in enumerate(sweep.cells):
                if cell.results is source and (found := matcher.match(position)) != position:
                    of[position] = found
    return Baselines(of, tuple(dict.fromkeys(names)), assumed=not (override or stated))


def _one_value(sweep: Sweep, name: str, typed: Any) -> Any:
    if name == "dataset":
        raise StudyError("a baseline cannot name a data set: scores on different rows are never paired")
    values = resolve(sweep.axes, name, typed)
    if len(values) > 1:
        raise StudyError(f"a baseline has one value of {name}, got {show(typed)!r}")
    return values[0]


def _first_value(sweep: Sweep) -> dict[str, Any]:
    others = [name for name in sweep.axes if name not in (*GROUP_AXES, "study")]
    for name in ("variant", "method", *others, "study", *LABEL_BUDGETS):
        if len(sweep.axes.get(name, ())) > 1:
            return {name: sweep.axes[name][0]}
    return {}


class _Matcher:
    """A cell's baseline has the baseline's values, and the cell's own on the other axes that both read.

    Among several, the one that agrees on the most axes wins, then one of the cell's own folder, then the
    first in the study's order.
    """

    def __init__(self, sweep: Sweep, baseline: Mapping[str, Any]) -> None:
        self.cells = sweep.cells
        self.baseline = baseline
        self.others = [name for name in sweep.axes if name not in (*baseline, "dataset")]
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
                candidate = next((index[key] for key in self._keys(position, axes) if key in index), None)
                if candidate is not None:
                    found.append((-named, -len(axes), candidate))
        return min(found)[-1] if found else -1

    def _index(self, reads: tuple[str, ...], axes: tuple[str, ...]) -> dict[tuple[str, ...], int]:
        candidates = reversed(self.candidates[reads])
        return {key: position for position in candidates for key in self._keys(position, axes)}

    def _keys(self, position: int, axes: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        cell = self.cells[position]
        return product([cell.dataset], *(map(show, cell.stands_for(name)) for name in axes))
