"""A cell's final trials, as verdicts read them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import isfinite
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.methods.declared import METHODS
from models.metrics.declared import metric_of
from models.metrics.jackknife import BLOCKS
from search.store.manifest import CellInfo, DatasetInfo
from search.store.sensitivity import Sensitivity

Floats = NDArray[np.float64]


class Final(NamedTuple):
    """One trial, on one metric."""

    score: float
    train_labels: int
    sensitivity: Sensitivity | None
    """None where its predictions cannot tell, which leaves it with no verdict."""


class ScoredRows(NamedTuple):
    name: str
    """Cells that have the same are scored on the same rows."""
    folds: int
    size: int
    """Of all the folds."""
    of_all: int
    """With those for training and validation."""

    @classmethod
    def of(cls, name: str, data: DatasetInfo) -> "ScoredRows":
        of_all = sum(data.rows.get(split, 0) for split in ("train", "validation", "test"))
        size = of_all if data.folds > 1 else data.rows[data.scored_on]
        return cls(name, data.folds, size, of_all)


@dataclass(frozen=True)
class Finals:
    """Arrays are [repeats, seeds], so equal positions of two cells are paired. NaN stands for unknown."""

    scores: Floats
    influences: NDArray[np.float32]
    """[repeats, seeds, blocks]"""
    floors: Floats
    collapsed: NDArray[np.bool_]
    train_labels: Floats
    rows: ScoredRows
    span: float
    """The metric's."""
    is_tuned: bool
    may_collapse: bool

    @classmethod
    def of(
        cls,
        trials: Mapping[tuple[int, int], Final],
        shape: tuple[int, int],
        cell: CellInfo,
        rows: ScoredRows,
        metric: str,
    ) -> "Finals":
        """`trials` are by the position of their repeat and seed."""
        scores, floors, labels = np.full((3, *shape), np.nan)
        influences, collapsed = np.zeros((*shape, BLOCKS), np.float32), np.zeros(shape, bool)
        for place, (score, train_labels, found) in trials.items():
            scores[place], labels[place] = score if isfinite(score) else np.nan, train_labels
            if found is not None:
                influences[place][: len(found.influence)] = found.influence
                floors[place], collapsed[place] = found.floor, found.collapsed
        span, is_tuned = metric_of(metric).span, bool(cell.space)
        return cls(scores, influences, floors, collapsed, labels, rows, span, is_tuned, may_collapse(cell))

    def first(self, repeats: int) -> "Finals":
        """With no score in the later repeats."""
        later = np.arange(len(self.scores))[:, None] >= repeats
        return replace(self, scores=np.where(later, np.nan, self.scores))


def may_collapse(cell: CellInfo) -> bool:
    """At random. A built-in method with no epochs solves for its one optimum, which no seed can miss."""
    return cell.settings.get("method") not in METHODS or "epochs" in cell.settings | cell.space


def mean_of(values: Floats) -> Floats:
    """The mean of the values present along the last axis."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1))
