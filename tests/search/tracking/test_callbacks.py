"""What `on_record` is given and when, and that nothing it does harms the study."""

import shutil
import sys
import threading
from importlib.machinery import PathFinder

import pyarrow.parquet as pq
import pytest

from cluster.storage import Folder
from search.errors import StudyError
from search.store.records import Record, withdraw, write_records
from search.tracking import Tracker

TUNED = {"compare": {"shots": [3, 5]}, "tune": {"lr": [0.01, 0.02]}}


class Kept(Tracker):
    def __init__(self, refuses=lambda record: False):
        self.records, self.refuses = [], refuses

    def logged(self):
        return [record.key for record in self.records]

    def __call__(self, record):
        if self.refuses(record):
            raise ConnectionError("no answer from https://me:hunter2@tracker")
        self.records.append(record)

    @property
    def ids(self):
        return sorted(record.trial_id for record in self.records)


def ids(toy):
    return sorted(row["trial_id"] for row in toy.trials())


def test_a_callback_gets_each_new_trial_once_as_the_results_have_it(toy):
    records = []
    toy.run(toy.study(**TUNED), on_record=records.append)
    assert sorted(record.trial_id for record in records) == ids(toy)
    rows, curves = {row["trial_id"]: row for row in toy.trials()}, pq.read_table(toy.out / "curves.parquet")
    for record in records:
        row = rows[record.trial_id]
        assert (record.cell, record.axes) == (f"shots={row['shots']}", {"shots": row["shots"]})
        assert all(getattr(record, name) == row[name] for name in ("stage", "status", "seed", "number"))
        assert record.settings["lr"] == row["lr"]
        assert record.scores == {k: v for k, v in toy.scores()[record.trial_id].items() if v is not None}
        assert bool(record.test) == (record.stage == "final")
        own = [each for each in curves.to_pylist() if each["trial_id"] == record.trial_id]
        assert [epoch["loss"] for epoch in record.curves] == [each["loss"] for each in own] != []

    records.clear()
    toy.run(toy.study(**TUNED), on_record=records.append)
    toy.run(toy.study(**TUNED, seeds=3), on_record=records.append)
    assert [(record.stage, record.seed) for record in records] == [("final", 2)] * 2


def test_trials_that_an_edit_replaced_are_counted_and_can_be_told_apart(toy, capsys):
    kept, data = Kept(), {"train": "train.csv", "test": "test.csv"}
    for seeds in (1, 2):
        toy.run(toy.study(data=data, seeds=seeds), on_record=kept)
    assert "also holds" not in capsys.readouterr().err
    toy.run(toy.study(data=data | {"test": "validation.csv"}, seeds=2), on_record=kept)
    assert "on_record also holds 2 trials that the study does not have now" in capsys.readouterr().err
    first, second, third, fourth = (record.data_fingerprint for record in kept.records)
    assert first == second != third == fourth


def test_scores_on_validation_rows_are_never_called_test_scores(toy):
    records = []
    toy.run(toy.study(data={"train": "train.csv", "validation": "validation.csv"}), on_record=records.append)
    assert [record.test for record in records] == [{}, {}]
    assert records[0].scores["whole_val_accuracy"] == records[0].whole_validation["accuracy"]


def test_further_test_sets_and_metrics_added_later_go_by_their_names(toy):
    shutil.copyfile(toy.folder / "validation.csv", toy.folder / "other.csv")
    (toy.folder / "mine.py").write_text("def right(labels, p):\n    return (p.argmax(1) == labels).mean()\n")
    data = {split: f"{split}.csv" for split in ("train", "test")} | {"tests": {"other": "other.csv"}}
    toy.run(toy.study(data=data, seeds=1))
    toy.run(toy.study(data=data, metric="./mine.py:right"), on_record=(kept := Kept()))
    earlier, new = kept.records
    for record in (earlier, new):
        for scores in (record.validation, record.test, record.further_tests["other"]):
            assert scores["./mine.py:right"] == pytest.approx(scores["accuracy"])
    assert not any("@" in name for epoch in new.curves for name in epoch)


@pytest.mark.parametrize("seeds", [2, 3], ids=["finished", "extended"])
def test_a_tracker_that_joins_late_is_given_the_earlier_trials_and_none_twice(toy, seeds):
    toy.run(toy.study(**TUNED))
    kept = Kept()
    for _ in range(2):
        toy.run(toy.study(**TUNED, seeds=seeds), on_record=kept)
        assert kept.ids == ids(toy)


def test_earlier_trials_that_the_search_reaches_only_later_are_given_too(toy):
    study = toy.study(**TUNED)
    toy.run(study)
    lost = toy.trials(stage="tune")[0]["trial_id"]
    withdraw(Folder(toy.out), [lost], "damaged")
    write_records(Folder(toy.out), [Record(lost, "tune", "failed", 0, 0, "{}")])
    assert toy.run(study, on_record=(kept := Kept()), retry_failed=True).trained == 1
    assert kept.ids == ids(toy)
    assert {record.status for record in kept.records} == {"ok"}


def test_a_failing_tracker_is_named_once_and_catches_up_in_the_next_run(toy, capsys):
    kept = Kept(refuses=lambda record: record.stage == "tune")
    result = toy.run(toy.study(**TUNED), on_record=kept)
    assert (result.exit_code, len(kept.records)) == (0, 4)
    assert result.tracking_errors == {"on_record": "ConnectionError: no answer from https://tracker"}
    at_once, at_the_end = capsys.readouterr().err.splitlines()
    assert "failed on trial" in at_once and "4 trials" in at_the_end
    kept.refuses = lambda record: False
    assert toy.run(toy.study(**TUNED), on_record=kept).tracking_errors == {}
    assert kept.ids == ids(toy)


def test_a_tracker_that_cannot_say_what_it_holds_is_given_nothing(toy):
    kept = Kept()
    kept.logged = lambda: sys.exit("no login")
    result = toy.run(toy.study(), on_record=kept)
    assert (result.exit_code, kept.records) == (0, [])
    assert result.tracking_errors == {"on_record": "SystemExit: no login"}


def test_a_hanging_callback_holds_up_neither_the_trials_nor_the_end(toy, monkeypatch):
    monkeypatch.setattr("search.tracking.feed.PATIENCE", 0.1)
    released, calls = threading.Event(), []
    result = toy.run(toy.study(**TUNED), on_record=lambda record: (calls.append(record), released.wait()))
    (thread,) = (each for each in threading.enumerate() if each.name == "on_record")
    released.set()
    thread.join()
    assert (result.trained, result.exit_code, len(calls)) == (8, 0, 1)
    assert "logged nothing" in result.tracking_errors["on_record"]


class Slow(Kept):
    """Each final trial takes it 40 s of the clock, and starts only once the run waits and has looked."""

    def __init__(self):
        super().__init__()
        self.now, self.looks = 0.0, threading.Semaphore(0)

    def monotonic(self):
        if threading.current_thread() is threading.main_thread():
            self.looks.release()
        return self.now

    def stages(self):
        return ["final"]

    def __call__(self, record):
        while self.looks.acquire(blocking=False):
            pass
        self.looks.acquire()
        self.looks.acquire()
        super().__call__(record)
        self.now += 40


def test_a_slow_tracker_holds_up_only_a_run_that_does_nothing_else(toy, monkeypatch, capsys):
    study, slow = toy.study(**TUNED, seeds=3), Slow()
    monkeypatch.setattr("search.tracking.feed.time", slow)
    result = toy.run(study, on_record=slow)
    assert (result.exit_code, result.tracking_errors) == (
        0,
        {"on_record": "the run waits 60 s for a tracker"},
    )
    assert len(slow.records) == 2 and "lacks up to 4 trials" in capsys.readouterr().err
    (thread,) = (each for each in threading.enumerate() if each.name == "on_record")
    slow.looks.release(2)
    thread.join()

    assert toy.run(study, on_record=slow).tracking_errors == {}
    assert slow.ids == sorted(row["trial_id"] for row in toy.trials(stage="final"))


def test_a_trial_that_is_retried_is_logged_again_beside_its_failure(toy):
    study, kept = toy.odd_study({"act": "crash"}, seeds=1), Kept()
    for retry in (False, False, True):
        toy.run(study, on_record=kept, retry_failed=retry)
    first, second = kept.records
    assert first.trial_id == second.trial_id and first.key != second.key
    assert (second.status, second.scores) == ("failed", {}) and "broken" in second.error


def test_pruned_trials_say_so(toy):
    search = {"trials": 6, "sampler": "random", "early_stopping": "asha"}
    tune = {"lr": {"low": 1e-5, "high": 0.1, "log": True}}
    toy.run(toy.study({"epochs": 9}, tune=tune, metric="nll", search=search), on_record=(kept := Kept()))
    statuses = {record.trial_id: record.status for record in kept.records}
    assert statuses == {row["trial_id"]: row["status"] for row in toy.trials()}
    assert "pruned" in statuses.values()


async def never_awaited(record):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"track": ["tensorboard", "neptune"]}, "neptune.*tensorboard, mlflow, wandb"),
        ({"track": "wandb:best"}, ":all or :final"),
        ({"track": "mlflow:final", "out": "s3://bucket/out"}, "MLFLOW_TRACKING_URI"),
        ({"track": "wandb"}, r"pip install '\.\[wandb\]'"),
        ({"on_record": "wandb"}, "callable"),
        ({"on_record": never_awaited}, "plain function"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(toy, monkeypatch, options, message):
    # W&B is not installed, but has left a folder of logs where Python looks for packages.
    (toy.folder / "wandb").mkdir()
    monkeypatch.setattr(
        "search.tracking.declared.find_spec",
        lambda name: PathFinder.find_spec(name, [str(toy.folder)] if name == "wandb" else None),
    )
    with pytest.raises(StudyError, match=message):
        toy.run(toy.study(), **options)
    assert not toy.out.exists()
