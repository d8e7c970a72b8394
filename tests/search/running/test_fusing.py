"""What a group means for each of its trials. A stand-in notes the groups that `models` is given."""

from dataclasses import replace

import pyarrow.parquet as pq
import pytest
import torch

import models
import search
from models.types import OUT_OF_MEMORY
from search.placement import machines
from search.placement.allocation import Allocation
from search.workers.signals import TimedOut
from tests.search.placement.nodes import node


@pytest.fixture
def groups(monkeypatch):
    """The groups so far. `groups.then(trials, outcomes)` may be set to change what comes back."""
    real = models.run_trials

    class Groups(list):
        def then(self, trials, outcomes):
            return outcomes

        @property
        def sizes(self):
            return [len(group) for group in self]

    def run_trials(trials, **options):
        seen.append(trials)
        return seen.then(trials, real(trials, **options))

    seen = Groups()
    monkeypatch.setattr(models, "run_trials", run_trials)
    return seen


def test_a_cold_cache_does_not_break_up_a_group_and_equal_rows_are_one_object(toy, groups):
    toy.run(toy.study(compare={"lr": [0.01, 0.02]}, seeds=5), fuse=8)
    assert groups.sizes == [8, 2]
    assert len({id(trial.task.test) for trial in groups[0]}) == 1
    assert len({id(trial.task.train) for trial in groups[0]}) == 4


def test_the_default_gives_the_bits_of_no_fusing(toy, groups):
    study = toy.study(compare={"method": ["mlp", "tara"]}, tune={"lr": [0.01, 0.02, 0.03]}, seeds=3)
    toy.run(study)
    assert max(groups.sizes) == 3
    toy.run(study, toy.folder / "plain", fuse=1)
    assert toy.scores() == toy.scores(toy.folder / "plain")
    assert {row["fused"] for row in toy.trials(toy.folder / "plain")} == {1}


def test_a_groups_time_is_divided_by_the_epochs_that_each_trial_ran(toy, groups):
    groups.then = lambda trials, outcomes: [replace(each, fused=len(trials)) for each in outcomes]
    toy.run(toy.study(compare={"epochs": [1, 3]}, seeds=1), fuse=2)
    short, long = toy.trials()
    assert long["seconds"] == pytest.approx(3 * short["seconds"]) and short["fused"] == long["fused"] == 2


@pytest.mark.parametrize("fault", [TimedOut, SystemExit])
def test_a_trial_that_ends_its_whole_group_fails_alone(toy, groups, fault):
    def then(trials, outcomes):
        if any(trial.config.values["lr"] == 0.03 for trial in trials):
            raise fault
        return outcomes

    groups.then = then
    rates = [0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08]
    toy.run(toy.study(compare={"lr": rates}, seeds=1, search={"timeout": 500}), fuse=8)
    assert {row["lr"]: row["status"] for row in toy.trials()} == dict.fromkeys(rates, "ok") | {0.03: "failed"}
    assert sorted(groups.sizes) == [1, 1, 2, 2, 4, 4, 8]


def test_groups_that_are_too_large_for_the_time_limit_shrink_and_no_trial_fails(toy, groups):
    def then(trials, outcomes):
        if len(trials) > 4:
            raise TimedOut
        return outcomes

    groups.then = then
    assert toy.run(toy.study(seeds=24, search={"timeout": 500}), fuse=8).failed == 0
    assert groups.sizes == [8] + [4] * 6


def test_groups_stay_small_once_memory_has_run_out(toy, groups):
    def then(trials, outcomes):
        split = {"fused": 4, "split_because": OUT_OF_MEMORY} if len(trials) > 4 else {}
        return [replace(outcome, **split) for outcome in outcomes]

    groups.then = then
    toy.run(toy.study(seeds=16), fuse=8)
    assert groups.sizes == [8, 4, 4]


def test_a_head_that_cannot_be_fused_is_named_once(toy, groups, capsys):
    groups.then = lambda _, outcomes: [
        replace(each, fused=1, split_because="it reads a value") for each in outcomes
    ]
    toy.run(toy.odd_study(seeds=6), fuse=4, progress=True)
    note = "./odd.py:Odd cannot be fused, so its trials run one at a time: it reads a value"
    assert capsys.readouterr().err.count(note) == 1 and groups.sizes == [4, 1, 1]


@pytest.mark.parametrize(("failures", "status"), [(1, "ok"), (2, "failed")])
def test_a_trial_out_of_memory_is_tried_on_a_whole_gpu_before_it_fails(
    toy, groups, monkeypatch, failures, status
):
    machine = node(1, 1, gpu_memory=20e9)
    monkeypatch.setattr(machines, "this_machine", lambda: machine)
    shared = Allocation(1, 1, 1, 0.25, cards=machine.cards)
    monkeypatch.setattr("search.workers.in_process.allocate", lambda *_: shared)
    groups.then = lambda _, outcomes: outcomes if len(groups) > failures else [torch.OutOfMemoryError("full")]
    toy.run(toy.study({"train": "all", "epochs": 1, "precision": "fp32"}, seeds=1))
    (record,) = pq.read_table(toy.out / "trials").to_pylist()
    assert (record["status"], record["gpus"], len(groups)) == (status, 1, 2)


def test_fusing_prunes_the_trials_that_one_at_a_time_would(toy, groups):
    keys = {"tune": {"lr": [0.03, 0.02, 0.01, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7]}, "metric": "nll"}
    study = toy.study({"epochs": 9}, search={"early_stopping": "asha"}, **keys)
    toy.run(study, fuse=8)
    assert groups.sizes[0] == 8
    toy.run(study, toy.folder / "plain", fuse=1)
    fused, plain = ([row["epochs_run"] for row in toy.trials(out)] for out in (None, toy.folder / "plain"))
    assert fused == plain and fused.count(9) < len(fused) - 2


def test_of_seeds_that_end_together_only_the_best_writes_its_model(toy, monkeypatch):
    monkeypatch.setattr("search.running.writer.Writer.delete", lambda *_: None)
    toy.run(toy.study(compare={"lr": [0.01, 1e-9]}, seeds=6), fuse=12)
    best = {
        max((row for row in toy.trials() if row["cell"] == cell), key=lambda row: row["val_weighted_f1"])[
            "trial_id"
        ]
        for cell in (0, 1)
    }
    for folder in ("weights", "samples"):
        assert {path.stem for path in (toy.out / folder).iterdir()} == best


def test_one_broken_cells_group_does_not_stop_the_others(toy):
    result = toy.run(toy.odd_study(compare={"act": ["crash", "well"]}, seeds=8), fuse=8)
    assert (result.trained, result.failed, result.stopped) == (16, 8, None)


def test_records_from_before_the_column_read_as_null(toy):
    toy.run(toy.study(seeds=2))
    for path in [*(toy.out / "trials").iterdir(), toy.out / "index.parquet"]:
        pq.write_table(pq.read_table(path).drop_columns("fused"), path)
    search.pull(str(toy.out), toy.folder / "pulled")
    assert [row["fused"] for row in toy.trials(toy.folder / "pulled")] == [None, None]
    assert toy.run(toy.study(seeds=3)).trained == 1
    assert [row["fused"] for row in toy.trials()] == [None, None, 1]


def test_a_bad_size_is_refused(toy):
    for command in (["run", toy.study(), "--out", toy.out], ["plan", toy.study()]):
        done = toy.command(*command, "--fuse", "0")
        assert done.returncode == 2 and "--fuse must be" in done.stderr


def test_the_plan_counts_on_fusing_and_on_sharing_gpus(toy):
    heads = toy.study({"epochs": 200}, seeds=256)
    assert search.plan(heads).gpu_hours < search.plan(heads, fuse=1).gpu_hours / 5
    encoders = toy.study({"train": "all"}, seeds=16)
    shared = search.plan(encoders, fuse=1).gpu_hours
    assert shared == pytest.approx(search.plan(encoders, fuse=1, gpus_per_trial=1).gpu_hours / 4)
    assert search.plan(encoders).gpu_hours < search.plan(encoders, fuse=1, gpus_per_trial=1).gpu_hours / 1.5


def test_the_plan_says_when_the_generation_leaves_workers_idle(toy):
    def warnings(generation):
        tuned = {
            "tune": {"lr": {"low": 0.001, "high": 0.1}},
            "search": {"trials": 80, "generation": generation},
        }
        return " ".join(search.plan(toy.study(**tuned), workers=8).warnings)

    assert "Only 4 tuning trials can run at a time" in warnings(4) and "at a time" not in warnings(8)
