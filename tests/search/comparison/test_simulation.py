"""Each data set of a folder is an independent study, so one folder holds hundreds of them."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from search.comparison import table
from tests.synthetic import LR, Scored, build

pytestmark = pytest.mark.slow


def worlds(count):
    return [f"world{number}" for number in range(count)]


def share_covering(rows, interval, truth):
    return np.mean([row[f"{interval}_low"] <= truth <= row[f"{interval}_high"] for row in rows])


@pytest.mark.parametrize("repeats", [1, 4])
def test_intervals_of_scores_cover_about_95_per_cent(tmp_path, repeats):
    rng = np.random.default_rng(1)
    tuning_luck = rng.normal(0, 0.03 * (repeats > 1), (1600, repeats))

    def score(trial):
        truth = 0.5 + 0.1 * (trial.axes["method"] == "b")
        return truth + tuning_luck[trial.cell, trial.repeat] + rng.normal(0, 0.02)

    folder = build(
        tmp_path, {"dataset": worlds(800), "method": ["a", "b"]}, score, seeds=3, repeats=repeats, space=LR
    )
    rows = table(folder, where={"method": "b"}, interval="seeds").to_arrow().to_pylist()
    assert 0.93 < share_covering(rows, "ci", 0.6) < 0.97


@pytest.mark.parametrize(("seed_noise", "folds"), [(0, 1), (0.6, 1), (0, 2)])
def test_the_interval_covers_the_score_on_fresh_rows(tmp_path, monkeypatch, seed_noise, folds):
    stored = {}

    def score(trial):
        world, fold = trial.cell // 2, trial.repeat % folds
        shared = np.random.default_rng([0, world, fold]).normal(size=150)
        own = np.random.default_rng([1, trial.cell, fold]).normal(size=150)
        seeds = np.random.default_rng([2, trial.cell, trial.repeat, trial.seed]).normal(size=150)
        right = 0.3 * (trial.axes["method"] == "b") + 0.8 * shared + 0.6 * own + seed_noise * seeds > 0
        stored[f"final-{trial.cell}-{trial.repeat}--1-{trial.seed}"] = right
        return Scored({"accuracy": right.mean()})

    def predictions(folder, name, columns):
        return pa.table({"label": np.ones(150, int), "prediction": stored[Path(name).stem].astype(int)})

    monkeypatch.setattr("search.store.records.read_trial_file", predictions)
    design = {"seeds": 5} if folds == 1 else {"seeds": 1, "repeats": 6, "data": {"folds": folds}}
    folder = build(tmp_path, {"dataset": worlds(600), "method": ["a", "b"]}, score, rows=150, **design)
    shutil.rmtree(tmp_path / "scores")
    rows = table(folder, where={"method": "b"}).to_arrow().to_pylist()
    truth = stats.norm.cdf(0.3 / np.hypot(1, seed_noise))
    assert 0.93 < share_covering(rows, "ci", truth) < 0.985
    alone = [replace(each.diff, family=1) for each in table(folder).analysis.estimates["accuracy"].values()]
    ends = np.array([replace(each, evidence=replace(each.evidence, risks=())).ends for each in alone[1::2]])
    assert 0.93 < np.mean((ends[:, 0] <= truth - 0.5) & (truth - 0.5 <= ends[:, 1])) < 0.995
