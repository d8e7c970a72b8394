"""Ways to choose a cell's settings, against each other at equal cost, on Emotion and GoEmotions.

    python -m benchmarks.tuning_luck --data DIR --out FOLDER [PROBLEM ...]

Every way tunes the same cells in the same repeats, and its winners are scored on the same rows. Those rows
are held out of the training split, so the data sets' test rows take no part in the choice of a way.
"""

import argparse
import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import data_prep
import search
from search.comparison import statistics
from search.comparison.sweep import Sweep
from search.comparison.tuning import at_edges, chosen_values

HELD_OUT = 1500
SMOOTHER = {"tune_on: brier": {"tune_on": "brier"}, "tune_on: nll": {"tune_on": "nll"}}
EIGHT_TRIALS = {
    "plain": {"trials": 8},
    "seeds: 2": {"trials": 4, "seeds": 2},
    "finalists: 2": {"trials": 4, "finalists": 2},
} | {name: {"trials": 8} | keys for name, keys in SMOOTHER.items()}
RATE = {"lr": {"low": 3e-5, "high": 3e-2, "log": True}}


class Problem(NamedTuple):
    methods: list[str]
    space: dict[str, Any]
    ways: Mapping[str, Mapping[str, Any]] = EIGHT_TRIALS
    """Each one's keys under `search`."""
    presets: tuple[str, ...] = ("emotion", "goemotions")
    epochs: int = 10


PROBLEMS = {
    "rate": Problem(["prompt"], RATE),
    "tara": Problem(["tara"], RATE, presets=("emotion",)),
    # Trained this long, a model that is right more often may have a worse NLL than one that learned nothing.
    "overfit": Problem(["tara"], RATE, presets=("emotion",), epochs=20),
    "penalty": Problem(["probe"], {"penalty": {"low": 1.0, "high": 1e4, "log": True}}),
    "init": Problem(["probe", "blend"], {"penalty": [10, 100, 1000]}, {"plain": {}} | SMOOTHER),
}


def without_test_rows(preset: str, data: Path, folder: Path) -> dict[str, Any]:
    """The preset as files, with some training rows in the place of its test rows."""
    [dataset] = data_prep.load(data_prep.DataSpec(preset=preset, path=str(data / preset), clean=True))
    order = np.random.default_rng(0).permutation(len(dataset.train))
    parts = {
        "train": (dataset.train, order[HELD_OUT:]),
        "validation": (dataset.validation, np.arange(len(dataset.validation))),
        "test": (dataset.train, order[:HELD_OUT]),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (split, rows) in parts.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            labels = (dataset.classes[label] for label in split.labels[rows])
            csv.writer(file).writerows(
                [("text", "label"), *zip(split.texts.take(rows).to_pylist(), labels, strict=True)]
            )
    words = {name: list(own) for name, own in zip(dataset.classes, dataset.words, strict=True)}
    files = {name: str(folder / f"{name}.csv") for name in parts}
    return files | {"words": words, "fixed": {"template": dataset.settings["template"]}}


def measure(problem: str, datasets: Mapping[str, Any], out: Path, repeats: int) -> Iterator[str]:
    """A line of a Markdown table for each way. They share one output, so a trial that two need runs once."""
    methods, space, ways, presets, epochs = PROBLEMS[problem]
    study = {
        "name": "tuning-luck",
        "datasets": {preset: datasets[preset] for preset in presets},
        "fixed": {"encoder": "FacebookAI/roberta-base", "epochs": epochs, "score_epochs": False},
        "compare": {"method": methods, "shots": [5, 20]},
        "tune": space,
        "seeds": 1,
        "keep_models": False,
    }
    plain = None
    for name, keys in ways.items():
        result = search.run(study | {"search": {"repeats": repeats, **keys}}, out / problem)
        if result.exit_code:
            raise SystemExit(f"{problem}, {name}: {result.stopped or f'{result.failed} trials failed'}")
        sweep = Sweep(out / problem)
        scores = sweep.scores("test", "weighted_f1")[:, :, 0]
        plain = scores if plain is None else plain
        gain = statistics.summarise((scores - plain).mean(axis=0, keepdims=True))
        by_cell = " ".join(f"{each:+.3f}" for each in (scores - plain).mean(axis=1))
        edges = [
            bool(at_edges(sweep, cell, values))
            for cell in range(len(sweep.cells))
            for values in chosen_values(sweep, cell).values()
        ]
        yield (
            f"| {problem} | {name} | {sweep.count(stage='tune').mean() / repeats:g} | {scores.mean():.3f} "
            f"| {gain.mean[0]:+.4f} ±{gain.half[0]:.4f} | {by_cell} "
            f"| {np.sqrt(scores.var(axis=1, ddof=1).mean()):.3f} | {np.mean(edges):.0%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(PROBLEMS))
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds emotion/ and goemotions/")
    parser.add_argument("--out", type=Path, default=Path("out/tuning-luck"))
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args()
    if unknown := set(options.problems) - set(PROBLEMS):
        parser.error(f"{min(unknown)} is not among {', '.join(PROBLEMS)}")
    out = options.out.absolute()
    datasets = {
        preset: without_test_rows(preset, options.data.absolute(), out / "data" / preset)
        for preset in ("emotion", "goemotions")
    }
    print("| problem | way | trials | weighted F1 | gain | gain by cell | sd of a repeat | at an edge |")
    print("| --- | --- | ---: | ---: | ---: | --- | ---: | ---: |")
    for problem in options.problems or PROBLEMS:
        for line in measure(problem, datasets, out, options.repeats):
            print(line, flush=True)


if __name__ == "__main__":
    main()
