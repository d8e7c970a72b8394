"""Resuming, extending and editing are one operation: run it again."""

import errno
import shutil

import pytest

import models
import search
from cluster.storage import Folder

TUNED = {"tune": {"lr": {"low": 0.001, "high": 0.1, "log": True}}, "search": {"trials": 6}}


def interrupt_after(monkeypatch, count):
    real, calls = models.run_trials, iter(range(count))

    def run_trials(*arguments, **options):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr("search.running.dispatcher._JOB_SECONDS", 1e-9)
    monkeypatch.setattr(models, "run_trials", run_trials)


def files(folder):
    return {path: path.read_bytes() for path in (folder / "trials").iterdir()}


def test_a_finished_study_trains_nothing(toy):
    study = toy.study(**TUNED)
    first, second = toy.run(study), toy.run(study)
    assert (first.trained, second.trained, second.reused) == (8, 0, 8)
    assert second.table.to_arrow() == first.table.to_arrow()


@pytest.mark.parametrize("ended", [3, 7])
def test_an_interrupted_study_runs_only_the_rest(toy, monkeypatch, ended):
    study = toy.study(**TUNED)
    with monkeypatch.context() as patch:
        interrupt_after(patch, ended)
        first = toy.run(study, fuse=1)
    assert (first.trained, first.stopped, first.exit_code) == (ended, "it was interrupted", 1)
    assert search.status(toy.out).state == "stopped"
    assert toy.run(study).trained == 8 - ended
    shutil.rmtree(toy.folder / "cache")
    toy.run(study, toy.folder / "unbroken")
    assert toy.scores() == toy.scores(toy.folder / "unbroken")


def test_only_new_seeds_and_new_values_run(toy):
    toy.run(toy.study(compare={"shots": [2, 3]}, seeds=4, **TUNED))
    assert toy.run(toy.study(compare={"shots": [2, 3]}, seeds=6, **TUNED)).trained == 2 * 2
    assert toy.run(toy.study(compare={"shots": [4, 2, 3]}, seeds=6, **TUNED)).trained == 6 + 6


def test_an_edit_reuses_nothing_stale_and_overwrites_nothing(toy):
    toy.run(toy.study({"shots": "all"}))
    before, old = files(toy.out), toy.scores()
    assert toy.run(toy.study({"shots": "all", "epochs": 4})).trained == 2
    assert {row["epochs"] for row in toy.trials()} == {4}
    train = toy.folder / "train.csv"
    original = train.read_text()
    train.write_text(original.replace("happy", "glad", 1))
    assert toy.run(toy.study({"shots": "all"})).trained == 2
    assert before.items() <= files(toy.out).items()
    train.write_text(original)
    assert toy.run(toy.study({"shots": "all"})).trained == 0
    assert toy.scores() == old


def test_editing_a_users_method_makes_its_results_stale(toy):
    study = toy.odd_study()
    toy.run(study)
    method = toy.folder / "odd.py"
    method.write_text(method.read_text().replace("else 1.0", "else 2.00"))
    assert toy.run(study).trained == 2


@pytest.mark.parametrize("place", ["trials/", "predictions/", "weights/", "manifest", "tables/", ".arrow"])
def test_a_full_disk_stops_the_run_and_fails_no_trial(toy, monkeypatch, place):
    study, write = toy.study(**TUNED), Folder.write

    def full(folder, name, content):
        if place in name:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(folder, name, content)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", full)
        first = toy.run(study)
    assert "No space left" in first.stopped and first.failed == 0
    assert toy.run(study).exit_code == 0
    toy.run(study, toy.folder / "unbroken")
    assert toy.scores() == toy.scores(toy.folder / "unbroken")


def test_a_long_trial_goes_on_from_its_checkpoint(toy, monkeypatch):
    study = toy.odd_study({"epochs": 5, "train": "all"}, seeds=1, search={"checkpoint_every": 1e-9})
    write, saved = Folder.write, []

    def interrupting(folder, name, content):
        write(folder, name, content)
        saved.extend([name] * name.startswith("checkpoints/"))
        if len(saved) == 3 and name == saved[-1]:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", interrupting)
        toy.run(study)
    steps = len(toy.noted("step"))
    toy.run(study)
    assert len(toy.noted("step")) == steps * 5 // 3
    assert not list((toy.out / "checkpoints").iterdir())
    toy.run(study, toy.folder / "unbroken")
    assert toy.scores() == toy.scores(toy.folder / "unbroken")


def test_only_each_cells_best_seed_keeps_its_weights(toy):
    toy.run(toy.study(compare={"shots": [2, 3]}, seeds=5, metric="nll"))
    cells = [[row for row in toy.trials() if row["shots"] == shots] for shots in (2, 3)]
    best = {min(rows, key=lambda row: row["val_nll"])["trial_id"] for rows in cells}
    for kept in ("weights", "samples"):
        assert {path.stem for path in (toy.out / kept).iterdir()} == best
    assert len({file.name[:24] for file in (toy.out / "predictions").iterdir()}) == 10


def test_with_no_test_split_it_scores_on_validation_rows_and_says_so(toy):
    result = toy.run(
        toy.study({"validation": "full"}, data={"train": "train.csv", "validation": "validation.csv"})
    )
    assert all(row["test_nll"] == row["val_nll"] for row in toy.trials())
    assert "validation rows" in " ".join(result.table.render().split())


def test_an_interrupt_while_optuna_is_asked_does_not_end_the_study(toy, monkeypatch):
    from search.scheduling.sampler import Sampler

    study, start = toy.study(**TUNED), Sampler._start_generation

    def interrupted(sampler, generation):
        if generation:
            raise KeyboardInterrupt
        start(sampler, generation)

    with monkeypatch.context() as patch:
        patch.setattr(Sampler, "_start_generation", interrupted)
        assert toy.run(study).stopped == "it was interrupted"
    assert toy.run(study).trained == 2 + 2


def test_editing_a_users_method_during_a_run_does_not_reach_it(toy, monkeypatch):
    study, method, real = toy.odd_study(**TUNED), toy.folder / "odd.py", models.run_trials
    original = method.read_text()

    def run_trials(*arguments, **options):
        method.write_text("half an edit (")
        return real(*arguments, **options)

    monkeypatch.setattr(models, "run_trials", run_trials)
    assert toy.run(study).exit_code == 0
    method.write_text(original)
    assert toy.run(toy.odd_study(seeds=3, **TUNED)).trained == 1


def test_the_users_own_files_in_the_output_are_left_alone(toy):
    own = toy.out / "checkpoints" / "mine.safetensors"
    own.parent.mkdir(parents=True)
    own.write_bytes(b"precious")
    toy.run(toy.study())
    assert own.read_bytes() == b"precious"


def test_a_change_of_metric_never_leaves_a_cell_without_a_model(toy):
    for metric in ("nll", "ece", "accuracy"):
        toy.run(toy.study(seeds=8, metric=metric))
        assert len(list((toy.out / "weights").iterdir())) == 1
