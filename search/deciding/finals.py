"""A cell's final trials, as verdicts read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.metrics.jackknife import BLOCKS
from models.settings.methods import METHODS
from search.deciding.baselines import LABEL_BUDGETS
from search.store.manifest import CellInfo, DatasetInfo
from search.store.predictions import Sensitivity

Floats = NDArray[np.float64]


class Final(NamedTuple):
    """One trial, on one metric."""

    score: float
    sensitivity: Sensitivity | None
    """None where its predictions cannot tell, which leaves it with no verdict."""


class ScoredRows(NamedTuple):
    name: str
    """Cells that have the same are scored on the same rows."""
    folds: int
    size: int
    """Of all the folds."""
    pool: int
    """The training rows of one fold."""

    @classmethod
    def of(cls, name: str, data: DatasetInfo) -> "ScoredRows":
        splits = ("train", "validation", "test") if data.folds > 1 else (data.scored_on,)
        return cls(name, data.folds, sum(data.rows[split] for split in splits), data.rows["train"])

    @property
    def training_luck(self) -> float:
        """The variance from having this pool of training rows, as a multiple of that from the test rows.

        No number of repeats shows it, so a training row is taken to count a third as much as a test row.
        With 5 folds that adds a half, about as much as simulations find.
        """
        return self.size / self.pool / 3 if self.pool else 0.0


@dataclass(frozen=True)
class Finals:
    """Arrays are [repeats, seeds], so equal positions of two cells are paired. NaN stands for unknown."""

    scores: Floats
    influences: NDArray[np.float32]
    """[repeats, seeds, blocks]"""
    floors: Floats
    steps: Floats
    collapsed: NDArray[np.bool_]
    failures: NDArray[np.int64]
    """[repeats]"""
    rows: ScoredRows
    is_tuned: bool
    learns: bool
    may_collapse: bool

    @classmethod
    def of(
        cls,
        trials: Mapping[tuple[int, int], Final],
        failed: Sequence[int],
        shape: tuple[int, int],
        cell: CellInfo,
        rows: ScoredRows,
    ) -> "Finals":
        """`trials` are by the position of their repeat and seed. `failed` has the repeats of the others."""
        scores, floors, steps = np.full((3, *shape), np.nan)
        influences, collapsed = np.zeros((*shape, BLOCKS), np.float32), np.zeros(shape, bool)
        failures = np.bincount(np.array(failed, int), minlength=shape[0])
        for place, (score, found) in trials.items():
            if not isfinite(score):
                failures[place[0]] += 1
                continue
            scores[place] = score
            if not rows.size:  # A function's rows are unknown, so only its draws are counted.
                floors[place], steps[place] = score, 0.0
            elif found is not None:
                influences[place][: len(found.influence)] = found.influence
                floors[place], steps[place], collapsed[place] = found.floor, found.step, found.collapsed
        arrays = scores, influences, floors, steps, collapsed, failures
        return cls(*arrays, rows, bool(cell.space), learns(cell), bool(rows.size) and may_collapse(cell))

    def first(self, repeats: int) -> "Finals":
        """With no score in the later repeats."""
        later = np.arange(len(self.scores))[:, None] >= repeats
        return replace(self, scores=np.where(later, np.nan, self.scores))


def learns(cell: CellInfo) -> bool:
    """From labelled rows."""
    return any((cell.settings | cell.space).get(name) for name in LABEL_BUDGETS)


def may_collapse(cell: CellInfo) -> bool:
    """At random. A built-in method with no epochs solves for its one optimum, which no seed can miss."""
    return cell.settings.get("method") not in METHODS or "epochs" in cell.settings | cell.space


def mean_of(values: Floats) -> Floats:
    """The mean of the values present along the last axis."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1))
