"""Reads from the code what is pinned. The release and today's code both go through these functions."""

import csv
import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import typer

import data_prep
import models
import search
from search import cli
from search.study import spec
from search.study.space import Dimension

PINNED = Path(__file__).with_name("pinned")
STUDIES = PINNED / "studies"
# What a table says of the trials themselves. Its statistics may change from one release to the next.
MEANS = ("variant", "test", "metric", "n", "mean", "sd", "runs", "failed", "scored_on")


def read(name):
    return json.loads((PINNED / name).read_text(encoding="utf-8"))


def toy_task():
    """A few rows of each file. Thirteen training rows leave the last batch short."""
    labels = models.Labels(**{name: _tuples(value) for name, value in read("labels.json").items()})

    def rows(split, start, stop):
        with (PINNED / f"{split}.csv").open(newline="", encoding="utf-8") as file:
            texts, names = zip(*list(csv.reader(file))[1:][start:stop], strict=True)
        return models.Rows(list(texts), np.array([labels.names.index(name) for name in names]))

    parts = ("train", 0, 13), ("validation", 0, 8), ("test", 0, 8), ("train", 13, 29)
    return models.Task(labels, *(rows(*part) for part in parts))


def _tuples(value):
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def trained(settings, **hooks):
    """The figures of one trial on the CPU."""
    config = models.resolve(settings, base=PINNED)
    outcome = models.run_trial(config, toy_task(), seed=7, device="cpu", hooks=models.Hooks(**hooks))
    return {
        "probabilities": outcome.predictions.probabilities.tolist(),
        "curves": [dict(epoch) for epoch in outcome.curves],
        "validation": dict(outcome.validation),
        "test": dict(outcome.test),
    }


def trials(out):
    """The id, stage, repeat and seed of each stored trial."""
    records = search.Results(out).trials.select(["trial_id", "stage", "repeat", "seed"])
    return sorted(list(record.values()) for record in records.to_pylist())


def means(out):
    rows = search.table(out).to_arrow().to_pylist()
    return [{name: row[name] for name in MEANS if name in row} for row in rows]


def assert_same_means(out, stored):
    for row, expected in zip(means(out), stored, strict=True):
        assert row == pytest.approx(expected, nan_ok=True)


def predicted(folder, pairs=False):
    """The columns that an exported model gives for the test texts."""
    texts = toy_task().test.texts
    inputs = list(zip(texts, reversed(texts), strict=True)) if pairs else texts
    return search.predict(folder, inputs, device="cpu", trust_code=True).read_all().to_pydict()


def assert_same_predictions(folder, stored, pairs=False):
    columns = predicted(folder, pairs)
    assert list(columns)[: len(stored)] == list(stored)
    for column, expected in stored.items():
        assert columns[column] == pytest.approx(expected, abs=1e-5), column


def python_names():
    return {package: sorted(import_module(package).__all__) for package in ("search", "models", "data_prep")}


def flags(command=None, words="episweep"):
    """For each command, the spellings of its options and the names of its arguments."""
    command = command or typer.main.get_command(cli.build())
    found = {words: [flag for p in command.params for flag in (*p.opts, *p.secondary_opts)]}
    for name, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{words} {name}")
    return found


def study_keys():
    sections = {
        "study": spec.StudySpec,
        "search": spec.SearchSpec,
        "early_stopping": spec.EarlyStopping,
        "tune": Dimension,
        "data": data_prep.DataSpec,
    }
    return {name: sorted(section.model_fields) for name, section in sections.items()} | {
        "settings": sorted(models.setting_names()),
        "methods": sorted(models.METHODS),
        "metrics": sorted(models.METRICS),
        "presets": sorted(data_prep.PRESETS),
        "shipped": sorted(search.shipped_studies()),
    }
