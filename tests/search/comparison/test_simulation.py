"""Each data set of a folder is an independent study, so one folder holds hundreds of them."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from search.comparison import table
from search.comparison.analysis import Analysis, Options
from search.comparison.sweep import Sweep
from search.store.results import Results
from tests.synthetic import Scored, build


def worlds(count):
    return [f"world{number}" for number in range(count)]


def share_covering(rows, interval, truth):
    return np.mean([row[f"{interval}_low"] <= truth <= row[f"{interval}_high"] for row in rows])


def test_with_no_true_difference_about_5_per_cent_of_studies_claim_one(tmp_path):
    axes = {"method": ["a", "b", "c", "d"], "shots": [5, 10]}
    sweep = Sweep(build(tmp_path, axes, lambda trial: 0.5, rows=10**6))
    rng, claims, exclusions = np.random.default_rng(0), [], []
    for _ in range(1000):
        # The luck of a seed's shots is shared by all cells.
        scores = 0.5 + rng.normal(0, 0.05, (1, 1, 6)) + rng.normal(0, 0.02, (8, 1, 6))
        sweep.scores = lambda split, metric, scores=scores: scores
        estimates = Analysis(sweep, Options(interval="seeds")).estimates["accuracy"]
        claims.append(any(found.verdict in ("better", "worse") for found in estimates.values()))
        exclusions += [
            any(estimates[cell].rank is None for cell in group) for group in sweep.groups(range(8))
        ]
    assert 0.025 < np.mean(claims) < 0.06
    assert np.mean(exclusions) < 0.055


@pytest.mark.parametrize("repeats", [1, 4])
def test_intervals_of_scores_and_differences_cover_about_95_per_cent(tmp_path, repeats):
    rng = np.random.default_rng(1)
    tuning_luck = rng.normal(0, 0.03 * (repeats > 1), (1600, repeats))

    def score(trial):
        truth = 0.5 + 0.1 * (trial.axes["method"] == "b")
        return truth + tuning_luck[trial.cell, trial.repeat] + rng.normal(0, 0.02)

    folder = build(tmp_path, {"dataset": worlds(800), "method": ["a", "b"]}, score, seeds=3, repeats=repeats)
    rows = table(folder, where={"method": "b"}, interval="seeds").to_arrow().to_pylist()
    assert 0.93 < share_covering(rows, "ci", 0.6) < 0.97
    assert 0.93 < share_covering(rows, "diff", 0.1) < 0.97


@pytest.mark.parametrize(("seed_noise", "folds"), [(0, 1), (0.6, 1), (0, 2)])
def test_the_second_interval_covers_the_score_on_fresh_rows(tmp_path, monkeypatch, seed_noise, folds):
    stored = {}

    def score(trial):
        world, fold = trial.cell // 2, trial.repeat % folds
        shared = np.random.default_rng([0, world, fold]).normal(size=150)
        own = np.random.default_rng([1, trial.cell, fold]).normal(size=150)
        seeds = np.random.default_rng([2, trial.cell, trial.repeat, trial.seed]).normal(size=150)
        right = 0.3 * (trial.axes["method"] == "b") + 0.8 * shared + 0.6 * own + seed_noise * seeds > 0
        stored[f"final-{trial.cell}-{trial.repeat}--1-{trial.seed}"] = right
        return Scored({"accuracy": right.mean()})

    def predictions(self, trial_id, columns, part):
        return pa.table({"label": np.ones(150, int), "prediction": stored[trial_id].astype(int)})

    monkeypatch.setattr(Results, "predictions", predictions)
    design = {"seeds": 5} if folds == 1 else {"seeds": 1, "repeats": 6, "data": {"folds": folds}}
    folder = build(tmp_path, {"dataset": worlds(1000), "method": ["a", "b"]}, score, rows=150, **design)
    rows = table(folder, where={"method": "b"}, interval="rows").to_arrow().to_pylist()
    truth = stats.norm.cdf(0.3 / np.hypot(1, seed_noise))
    assert 0.92 < share_covering(rows, "rows_ci", truth) < 0.975
    assert 0.92 < share_covering(rows, "rows_diff", truth - 0.5) < 0.985
    assert share_covering(rows, "ci", truth) < 0.8
