import json
import re
import time
from types import SimpleNamespace

import optuna
import pytest

import models
import search
from search.errors import StudyError
from search.running import event_loop, progress
from search.store.manifest import read_manifest, write_manifest
from tests.synthetic import LR, build


def test_status_and_tables_work_while_the_study_runs(toy, monkeypatch):
    seen, real = [], models.run_trials

    def run_trials(*arguments, **options):
        seen.append(search.status(toy.out))
        search.table(toy.out).render()
        return real(*arguments, **options)

    monkeypatch.setattr(models, "run_trials", run_trials)
    toy.run(toy.study(seeds=3), fuse=1)
    assert [(each.state, each.ok, each.trials) for each in seen[:2]] == [("running", 0, 3), ("running", 1, 3)]
    printed = json.loads(toy.command("status", toy.out, "--format", "json").stdout)
    assert (printed["state"], printed["ok"]) == ("done", 3)


def test_the_history_opens_in_optuna_dashboard(toy):
    from optuna_dashboard import wsgi
    from werkzeug.test import Client

    tune = {"lr": {"low": 0.001, "high": 0.1, "log": True}, "without": [[], ["l2"]], "act": ["well", "nan"]}
    toy.run(toy.odd_study(compare={"shots": [2, 3]}, tune=tune, metric="nll", search={"trials": 6}))
    file = search.history(toy.out, toy.folder / "a?b" / "history.db").rename(toy.folder / "history.db")
    storage = optuna.storages.RDBStorage(f"sqlite:///{file}")
    study = optuna.load_study(study_name="shots=3", storage=storage)
    rows = [row for row in toy.trials(stage="tune") if row["shots"] == 3]
    assert [trial.params["lr"] for trial in study.trials] == [row["lr"] for row in rows]
    assert [trial.state.name == "FAIL" for trial in study.trials] == [row["act"] == "nan" for row in rows]
    assert study.best_params["lr"] == toy.trials(stage="final")[-1]["lr"]
    assert len(Client(wsgi(storage)).get("/api/studies/1").json["trials"]) == 6
    with pytest.raises(StudyError, match="exists"):
        search.history(toy.out, file)


def test_the_history_leaves_out_a_value_that_the_trial_read_as_another(toy):
    tune = {"micro_batch_size": {"low": 3, "high": 4}}
    toy.run(toy.study({"train": "top", "batch_size": 4, "epochs": 1}, tune=tune, seeds=1))
    storage = f"sqlite:///{search.history(toy.out, toy.folder / 'history.db')}"
    trials = optuna.load_study(study_name=None, storage=storage).trials
    assert sorted(len(trial.params) for trial in trials) == [0, 1]


def test_the_history_leaves_out_a_candidate_until_all_its_seeds_have_ended(tmp_path):
    folder = build(tmp_path / "out", {}, lambda trial: 0.5, space=LR, trials=2, state="running")
    manifest = read_manifest(folder)
    manifest.slots.append(manifest.slots[1]._replace(trial_id="still-running", seed=100))
    write_manifest(folder, manifest)
    storage = f"sqlite:///{search.history(tmp_path / 'out', tmp_path / 'history.db')}"
    trials = optuna.load_study(study_name=None, storage=storage).trials
    assert [trial.user_attrs["trial_ids"] for trial in trials] == [[manifest.slots[0].trial_id]]


def test_the_time_of_a_trial_that_fills_two_places_counts_once(tmp_path):
    folder = build(tmp_path, {"variant": ["a", "b"]}, lambda trial: 0.5, seeds=1)
    manifest = read_manifest(folder)
    manifest.slots[1] = manifest.slots[0]._replace(cell=1)
    write_manifest(folder, manifest)
    assert search.status(tmp_path).seconds == 2


def test_the_progress_line_and_the_status_give_the_best_score_and_the_time_left(toy, monkeypatch, capfd):
    seen, real = [], models.run_trials

    def run_trials(*arguments, **options):
        seen.append(search.status(toy.out))
        return real(*arguments, **options)

    monkeypatch.setattr(models, "run_trials", run_trials)
    monkeypatch.setattr(event_loop, "_TICK", 0.0)
    monkeypatch.setattr(progress._Log, "seconds", 0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=float, thread_time=float, time=time.time))
    keys = {"tune": {"lr": [0.001, 0.01, 0.1]}, "search": {"tune_on": "nll"}}
    toy.run(toy.study(**keys), fuse=1, progress=True)
    lowest = min(row["val_nll"] for row in toy.trials(stage="tune"))
    assert re.search(rf"3/5 trials; best NLL {lowest:#.3g}, about \d+ s left", capfd.readouterr().err)
    assert (seen[0].best, seen[0].seconds_left) == (None, None)
    assert seen[3].best == seen[3].cells[0].best == lowest and seen[3].seconds_left > 0
    assert f"so far: NLL {lowest:#.3g}" in seen[3]._repr_html_() and " s left" in seen[3]._repr_html_()
    assert search.status(toy.out).seconds_left is None
