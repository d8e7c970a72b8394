"""The study that `episweep init` writes, unedited, on five data sets: does its winner deserve to be?"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import search
from benchmarks.papers.runs import KEPT
from models.metrics.scores import FORMULAS
from models.targets import ONE_CLASS
from search.comparison import winner
from search.store import schema
from search.store.predictions import Answers
from search.store.results import Results

NAME = "init"


def _options(data: Path) -> dict[str, dict[str, Any]]:
    extra = data / "extra"
    trec = {"train": extra / "trec/train_5500.label", "test": extra / "trec/TREC_10.label"}
    return {
        "banking77": {"train": extra / "banking77/train.csv", "test": extra / "banking77/test.csv"},
        "clinc150": {"file": extra / "clinc150/data_full.json", "unknown": ["oos"]},
        "trec": {**trec, "tree_separator": ":", "level": "coarse"},
        "emotion": {"preset": "emotion", "path": data / "emotion"},
        "goemotions": {"preset": "goemotions", "path": data / "goemotions", "clean": True},
    }


def run(data: Path, out: Path) -> None:
    for name, options in _options(data).items():
        study = search.init(to=out / f"{NAME}-{name}.yaml", force=True, **options)
        if search.run(study, out / f"{NAME}-{name}").exit_code:
            raise SystemExit(f"{study} did not end well")


def keep(out: Path) -> None:
    rows = [row for name in _options(out) for row in _rows(name, Results(out / f"{NAME}-{name}"))]
    with (KEPT / f"{NAME}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _rows(name: str, results: Results) -> Iterator[dict[str, str]]:
    """For each number of shots: every variant's test score, and the choice that validation rows made."""
    table = search.table(results.folder, metrics=["weighted_f1", "ece"]).to_arrow().to_pylist()
    means = {(str(row["shots"]), row["variant"], row["metric"]): row["mean"] for row in table}
    for shots in map(str, results.manifest.axes["shots"]):
        cell, trial_id = winner(results, where={"shots": shots})
        chosen = results.manifest.cells[cell].axes["variant"]
        scores = {each: means[shots, each, "weighted_f1"] for each in results.manifest.axes["variant"]}
        yield {
            "data": name,
            "shots": shots,
            **{variant: f"{score:.3f}" for variant, score in scores.items()},
            "chosen": chosen,
            "behind the best": f"{max(scores.values()) - scores[chosen]:.3f}",
            "its ECE": f"{means[shots, chosen, 'ece']:.3f}",
            "exported seed's ECE": " → ".join(f"{ece:.3f}" for ece in _calibration_errors(results, trial_id)),
        }


def _calibration_errors(results: Results, trial_id: str) -> list[float]:
    """On the test rows, before and after the temperature. Raising probabilities to its power undoes it."""
    stored, weights = results.predictions(trial_id), results.folder.read(schema.weights_file(trial_id))
    assert stored is not None and weights is not None
    answers, errors = Answers.of(stored).scored(), []
    for power in (float(safetensors.numpy.load(weights)["temperature"]), 1.0):
        raised = answers.probabilities**power
        probabilities = (raised / raised.sum(1, keepdims=True)).astype(np.float32)
        errors.append(float(FORMULAS["ece"].of(ONE_CLASS.scored(answers.labels, probabilities))))
    return errors
