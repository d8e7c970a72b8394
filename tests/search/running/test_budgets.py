from collections import Counter
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

import models
import search
from search.planning.design import Design
from search.scheduling.budget import Budget
from search.study import load_study

RATES = {"lr": {"low": 1e-6, "high": 0.1, "log": True}}


@pytest.fixture
def ten_seconds_a_trial(monkeypatch):
    """A clock that moves only when a trial runs."""
    now, real = [0.0], models.run_trials

    def run_trials(*arguments, **options):
        now[0] += 10 * len(arguments[0])
        return real(*arguments, **options)

    clock = SimpleNamespace(monotonic=lambda: now[0], perf_counter=lambda: now[0], time=lambda: now[0])
    for module in (
        "scheduling.budget",
        "running.dispatcher",
        "running.driver",
        "running.event_loop",
        "workers.worker",
    ):
        monkeypatch.setattr(f"search.{module}.time", clock)
    monkeypatch.setattr(models, "run_trials", run_trials)
    return now


def test_under_a_deadline_time_is_kept_for_the_final_seeds(toy, ten_seconds_a_trial):
    study = toy.study(compare={"shots": [2, 3]}, tune=RATES, seeds=5, search={"trials": 100, "time": "5m"})
    result = toy.run(study)
    counts = Counter((row["stage"], row["shots"]) for row in toy.trials())
    assert result.exit_code == 0 and ten_seconds_a_trial[0] <= 300
    assert counts["final", 2] == counts["final", 3] == 5
    assert 5 <= counts["tune", 2] == counts["tune", 3] <= 10
    assert "tuning was cut" in search.status(toy.out).reason


@pytest.mark.parametrize(
    ("workers_at", "cut_at"),
    [
        (lambda minute: 1 if minute < 4 else 8, None),
        (lambda minute: 0 if 30 <= minute < 36 else 8, None),
        (lambda minute: 1, 18),
        (lambda minute: 8 if minute < 10 else 1, 28),
    ],
    ids=["seven come late", "all drop for a while", "none comes", "seven never come back"],
)
def test_tuning_is_not_cut_for_workers_that_are_missing_a_while(toy, ten_seconds_a_trial, workers_at, cut_at):
    """Two hours, of which the final seeds need 200 minutes on one worker. It waits for 15% of them."""
    design = Design.of(load_study(toy.study(tune=RATES, seeds=20, search={"trials": 12, "time": "2h"})))
    budget, [cell], cuts = Budget(design), design.cells, []
    budget.observe(0, design.first_final(cell, cell.probes[-1]), 600)
    for minute in range(60):
        ten_seconds_a_trial[0] = 60 * minute
        budget.spend(workers_at(minute), asked_for=8)
        cuts += [minute] * budget.tuning_must_end({(0, "tune"): 6, (0, "final"): 20})
    assert next(iter(cuts), None) == cut_at


def test_a_study_that_is_cut_off_still_has_a_whole_table(toy, ten_seconds_a_trial):
    result = toy.run(toy.study(compare={"shots": [2, 3, 4]}, tune=RATES, seeds=20, search={"time": 90}))
    assert "ran out" in result.stopped
    assert [row["n"] for row in result.table.to_arrow().to_pylist()] == [2, 2, 2]


def test_a_budget_ends_a_deciding_study_with_a_true_partial_table_and_the_next_run_goes_on(
    toy, ten_seconds_a_trial
):
    keys = {
        "compare": {"shots": [2, 3]},
        "tune": {"lr": [0.01, 0.1]},
        "seeds": 1,
        "decide": {"margin": 1e-4, "most": 8},
    }
    result = toy.run(toy.study(**keys, search={"time": 320}))
    _, row = result.table.to_arrow().to_pylist()
    assert "ran out" in result.stopped and (row["n"], row["pairs"], row["verdict"]) == (5, 4, "unclear")
    assert "The study has more rounds to run." in result.table.render(width=200)
    assert [(cell.verdict, cell.repeats) for cell in search.status(toy.out).cells] == [
        (None, None),
        ("open", 4),
    ]
    resumed, whole = (toy.run(toy.study(**keys), out) for out in (toy.out, toy.folder / "whole"))
    assert resumed.table.render("csv") == whole.table.render("csv")
    assert result.trained + resumed.trained == whole.trained


def test_early_stopping_prunes_poor_tuning_trials_and_no_final_ones(toy):
    def study(**search):
        keys = {"tune": RATES, "metric": "nll", "search": {"trials": 12, "sampler": "random", **search}}
        return toy.study({"epochs": 9}, **keys)

    toy.run(study(early_stopping="asha"))
    pruned = [row for row in toy.trials() if row["status"] == "pruned"]
    assert len(pruned) >= 4 and {(row["stage"], row["epochs_run"]) for row in pruned} <= {
        ("tune", 1),
        ("tune", 3),
    }
    assert [row["epochs_run"] for row in toy.trials(stage="final")] == [9, 9]
    assert toy.run(study(early_stopping="asha")).trained == 0
    assert toy.run(study()).trained >= len(pruned)
    assert {row["status"] for row in toy.trials()} == {"ok"}


def test_a_weak_cell_is_not_pruned_for_being_behind_a_strong_one(toy):
    search = {"trials": 2, "early_stopping": "asha"}
    tune = {"batch_size": [4, 8]}
    toy.run(
        toy.study({"epochs": 9}, compare={"lr": [0.03, 0.02, 1e-7]}, tune=tune, metric="nll", search=search)
    )
    assert {row["status"] for row in toy.trials()} == {"ok"}


def test_frozen_cells_do_not_wait_behind_those_that_train_the_encoder(toy, ten_seconds_a_trial):
    result = toy.run(
        toy.study({"epochs": 1}, compare={"train": ["head", "top"]}, seeds=9, search={"time": 40})
    )
    assert [row["n"] for row in result.table.to_arrow().to_pylist()] == [2, 2]


def test_early_stopping_scores_every_epoch_and_reruns_what_another_rule_pruned(toy):
    def study(grace):
        search = {"trials": 8, "sampler": "random", "early_stopping": {"grace": grace}}
        return toy.study({"epochs": 9, "score_epochs": False}, tune=RATES, metric="nll", search=search)

    toy.run(study(1))
    curves = pq.read_table(toy.out / "curves.parquet").to_pylist()
    tuning = {row["trial_id"] for row in toy.trials(stage="tune")}
    assert all(row["val_nll"] for row in curves if row["trial_id"] in tuning)
    assert 1 in {row["epochs_run"] for row in toy.trials()}
    toy.run(study(3))
    assert min(row["epochs_run"] for row in toy.trials()) == 3
