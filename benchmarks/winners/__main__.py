"""Replays searches on the tables in `trials/`: episweep's, against Optuna's with twice the trials.

    python -m benchmarks.winners [--data-sets NAME ...]

A search sees one seed's validation scores, each at the grid's point nearest to what it proposed. Its regret
is the weighted F1 that its winner loses against the grid's best point, on the other seeds' judged rows.
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import optuna
import pandas as pd
from scipy import stats

from benchmarks.winners.tables import DATA_SETS, FOLDER, MODELS, grid, shots_of
from search.planning.design import Design
from search.scheduling.rating import CountedRows, ratings
from search.scheduling.sampler import Sampler, distribution
from search.study import load_study
from search.vocabulary import EndedTrial

TRIALS = {1: (4, 8), 4: (8, 16)}
"""episweep's, by the number of dimensions."""
WAYS = ("Optuna", "Optuna, twice the trials", "episweep", "episweep, given one score")


def any_function(config: dict[str, Any]) -> float:
    raise NotImplementedError("only its space is used")


class Cell:
    """One model on one data set. Its arrays are [seeds, *grid]."""

    def __init__(self, model: str, dimensions: int, data_set: str) -> None:
        self.axes = grid(MODELS[model], dimensions)
        shape = [len(values) for values in self.axes.values()]
        rows = pd.read_parquet(FOLDER / f"{model}-{dimensions}.parquet").query("dataset == @data_set")
        rows = rows[rows.groupby("seed").seed.transform("size") == np.prod(shape)]
        rows = rows.sort_values(["seed", *(f"x{n}" for n in range(dimensions))])
        columns = "val_weighted_f1", "val_scaled_nll", "collapsed", "test_weighted_f1"
        self.f1, self.nll, self.collapsed, self.judged = (
            rows[name].to_numpy().reshape(-1, *shape) for name in columns
        )
        self.rows = DATA_SETS[data_set] * shots_of(MODELS[model], data_set)
        tune = {
            f"x{n}": list(values)
            if isinstance(values[0], str)
            else {"low": float(values[0]), "high": float(values[-1]), "log": True}
            for n, values in enumerate(self.axes.values())
        }
        fixed, metric = {"method": f"{__file__}:any_function"}, {"name": "f1", "goal": "maximize"}
        self.study = load_study({"fixed": fixed, "tune": tune, "metric": metric})
        self.space = Design.of(self.study).cells[0].space

    def nearest(self, point: dict[str, Any]) -> tuple[int, ...]:
        return tuple(
            values.index(value) if isinstance(value, str) else np.abs(np.log(values) - np.log(value)).argmin()
            for value, values in zip((point[name] for name in sorted(point)), self.axes.values(), strict=True)
        )

    def regret(self, seed: int, point: dict[str, Any]) -> float:
        truth = np.delete(self.judged, seed, 0).mean(0)
        return float(truth.max() - truth[self.nearest(point)])


def by_optuna(cell: Cell, seed: int, draw: int, counts: Sequence[int]) -> Iterator[float]:
    """Its default sampler, a trial at a time, and its best trial."""
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=draw))
    space = {name: distribution(dimension) for name, dimension in cell.space.dimensions.items()}
    for count in counts:
        while len(study.trials) < count:
            trial = study.ask(space)
            study.tell(trial, float(cell.f1[seed][cell.nearest(trial.params)]))
        yield cell.regret(seed, study.best_params)


def by_episweep(cell: Cell, seed: int, draw: int, counts: Sequence[int]) -> Iterator[tuple[float, float]]:
    """As for a built-in method, and as for a function that returns the F1 alone."""
    sampler = Sampler(cell.space, cell.study.search, cell.study.metrics, draw, opening=draw)
    points: list[Any] = []
    results: list[EndedTrial] = []
    for count in counts:
        while len(points) < count:
            points.append(sampler.propose(points, results))
            results.append(EndedTrial("ok", (float(cell.f1[seed][cell.nearest(points[-1])]),)))
        tried = (seed, *np.transpose([cell.nearest(point) for point in points]))
        f1, sound, every = cell.f1[tried], ~cell.collapsed[tried], np.ones(count, bool)
        known = (sound if sound.any() else every, CountedRows(cell.rows, cell.nll[tried])), (every, None)
        rated = (
            np.nan_to_num(ratings(cell.space.dimensions, points, f1, *own), nan=-np.inf) for own in known
        )
        built_in, function = (cell.regret(seed, points[np.lexsort((-f1, -each))[0]]) for each in rated)
        yield built_in, function


class Line(NamedTuple):
    dimensions: int
    trials: int
    model: str
    data_set: str
    regrets: np.ndarray
    """[seeds, ways]"""

    def __str__(self) -> str:
        gaps = self.regrets[:, 2] - self.regrets[:, 1]
        half = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
        means = " | ".join(f"{each:.3f}" for each in self.regrets.mean(0))
        gap = f"{gaps.mean():+.3f} ±{half:.3f}" + " worse" * bool(gaps.mean() > half)
        return f"| {self.dimensions} | {self.trials} | {self.model} | {self.data_set} | {means} | {gap} |"


def replayed(model: str, dimensions: int, data_set: str, searches: int) -> Iterator[Line]:
    cell, counts = Cell(model, dimensions, data_set), TRIALS[dimensions]
    seeds, rivals = len(cell.f1), sorted({*counts, *(2 * count for count in counts)})
    regrets = np.empty((len(counts), seeds, searches // seeds, len(WAYS)))
    for draw, (seed, turn) in enumerate(np.ndindex(regrets.shape[1:3])):
        theirs = dict(zip(rivals, by_optuna(cell, seed, draw, rivals), strict=True))
        for at, (count, ours) in enumerate(zip(counts, by_episweep(cell, seed, draw, counts), strict=True)):
            regrets[at, seed, turn] = theirs[count], theirs[2 * count], *ours
    for count, own in zip(counts, regrets, strict=True):
        yield Line(dimensions, count, model, data_set, own.mean(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-sets", nargs="+", choices=DATA_SETS, default=list(DATA_SETS))
    parser.add_argument("--searches", type=int, default=240, help="for each model and data set")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(f"| dimensions | trials | model | data | {' | '.join(WAYS)} | against twice the trials |")
    print("| ---: | ---: | --- | --- |" + " ---: |" * (len(WAYS) + 1))
    for dimensions, counts in TRIALS.items():
        lines = []
        for model, data_set in product(MODELS, options.data_sets):
            for line in replayed(model, dimensions, data_set, options.searches):
                print(line, flush=True)
                lines.append(line)
        for count in counts:
            means = np.mean([line.regrets.mean(0) for line in lines if line.trials == count], 0)
            figures = " | ".join(f"{each:.4f}" for each in means)
            print(f"| {dimensions} | {count} | all | all | {figures} | {means[2] - means[1]:+.4f} |")


if __name__ == "__main__":
    main()
