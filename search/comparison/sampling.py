"""The variance that comes from having these test rows and not others."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from models.metrics.declared import is_own
from models.metrics.jackknife import influence
from models.metrics.scores import FORMULAS
from search.comparison.sweep import Sweep
from search.store.predictions import Answers

_CELLS_IN_MEMORY = 256

Influences = dict[tuple[int, int], dict[str, NDArray[np.float32]]]
"""By the position of repeat and seed, then by metric."""


def read_answers(sweep: Sweep, cell: int, columns: Sequence[str]) -> dict[tuple[int, int], Answers]:
    """The stored predictions of a cell's ok final trials, by the position of repeat and seed.

    `columns` are those to read beside the labels and the predictions.
    """
    results, part = sweep.cells[cell].results, sweep.cells[cell].part
    names = ["label", "prediction", *columns]
    places = [(int(repeat), int(seed)) for repeat, seed in np.argwhere(sweep.finals[cell] >= 0)]
    ids = [sweep.trial_id(sweep.finals[cell][place]) for place in places]
    with ThreadPoolExecutor(16) as pool:
        each = map if results.folder.is_local else pool.map
        tables = list(each(lambda trial_id: results.predictions(trial_id, names, part), ids))
    return {
        place: Answers.of(table) for place, table in zip(places, tables, strict=True) if table is not None
    }


class RowSampling:
    """Reads predictions on demand, up to `limit` trials."""

    def __init__(self, sweep: Sweep, metrics: Sequence[str], limit: float) -> None:
        self.sweep = sweep
        self.metrics = [metric for metric in metrics if metric in FORMULAS or is_own(metric)]
        self.formulas = {metric: FORMULAS[metric] for metric in metrics if metric in FORMULAS}
        self.columns = sorted({name for formula in self.formulas.values() for name in formula.reads})
        self.left = limit
        self.influences = lru_cache(_CELLS_IN_MEMORY)(self._influences)

    def variance(self, metric: str, cell: int, other: int | None = None) -> float:
        """Of a cell's mean, or of its paired difference from `other`. NaN when it cannot be known.

        The spread between seeds already holds what the rows do to each seed alone. What is left to add is
        what they do to all alike: the mean covariance between different seeds. Folds share no rows.
        """
        sweep = self.sweep
        involved = [cell] if other is None else [cell, other]
        if metric not in self.metrics:
            return np.nan
        stored = [self.influences(position) for position in involved]
        by_repeat = sweep.by_repeat[involved].all()
        units: dict[tuple[int, int], list[NDArray[np.float32]]] = {}
        for repeat, seed in np.argwhere((sweep.finals[involved] >= 0).all(axis=0)).tolist():
            if any(metric not in found.get((repeat, seed), ()) for found in stored):
                return np.nan
            own, *others = (found[repeat, seed][metric] for found in stored)
            if any(len(rows) != len(own) for rows in others):
                return np.nan
            fold = repeat % sweep.cells[cell].data.folds
            units.setdefault((fold, repeat if by_repeat else seed), []).append(own - sum(others))
        folds: dict[int, list[NDArray[np.float64]]] = {}
        for (fold, _), members in units.items():
            folds.setdefault(fold, []).append(np.mean(members, axis=0, dtype=float))
        joint = sum(np.square(np.sum(members, axis=0)).sum() for members in folds.values())
        if len(units) < 2:
            return float(joint) if units else np.nan
        alone = sum(np.square(members).sum() for members in folds.values())
        return max(float(joint - alone), 0.0) / (len(units) * (len(units) - 1))

    def _influences(self, cell: int) -> Influences:
        if self.left <= 0:
            return {}
        self.left -= self.sweep.runs[cell]
        stored = read_answers(self.sweep, cell, self.columns).items()
        return {
            place: self._of_trial(cell, place, answers) for place, answers in stored if len(answers.table) > 1
        }

    def _of_trial(
        self, cell: int, place: tuple[int, int], answers: Answers
    ) -> dict[str, NDArray[np.float32]]:
        known = answers.scored()
        rows = {m: answers.apart() if "novelty" in each.reads else known for m, each in self.formulas.items()}
        found = {metric: influence(self.formulas[metric], own) for metric, own in rows.items() if own}
        row, own = self.sweep.finals[cell][place], self.sweep.cells[cell]
        for metric in filter(is_own, self.metrics):
            attempt = self.sweep.trial_id(row), self.sweep.trials["ended"][row].as_py()
            if (spread := own.results.late.influence(own.part, metric, attempt)) is not None:
                found[metric] = spread
        return found
