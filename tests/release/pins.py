"""Reads what is pinned from outputs and models. The release and today's code both use it."""

import csv
import json
from pathlib import Path

import pytest

import search

PINNED = Path(__file__).with_name("pinned")
STUDIES, ENCODERS = PINNED / "studies", PINNED / "encoders"
# What a table says of the trials themselves. Its statistics may change from one release to the next.
MEANS = ("variant", "test", "metric", "n", "mean", "sd", "runs", "failed", "scored_on")


def read(name):
    return json.loads((PINNED / name).read_text(encoding="utf-8"))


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
    with (PINNED / "test.csv").open(newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)][:8]
    inputs = list(zip(texts, reversed(texts), strict=True)) if pairs else texts
    return search.predict(folder, inputs, device="cpu", trust_code=True).read_all().to_pydict()


def assert_same_predictions(folder, stored, pairs=False):
    columns = predicted(folder, pairs)
    assert list(columns)[: len(stored)] == list(stored)
    for column, expected in stored.items():
        assert columns[column] == pytest.approx(expected, abs=1e-5), column
