"""The three trackers, with their real clients, offline or on loopback."""

import math
import os
import shutil
import signal
import socket
import subprocess
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

import search
from cluster.storage import Folder
from search.tracking import TrialRecord
from search.tracking.declared import CLIENTS
from search.tracking.own_process import InOwnProcess
from search.tracking.record import TrackerError
from tests.cluster.machines import until
from tests.search.toy import EPISWEEP
from tests.search.tracking.clients import READERS, in_mlflow, in_tensorboard, mlflow_client, on_server

pytestmark = pytest.mark.slow

STUDY = "../a/b?#%: 'č' " * 40
CELL = "../../x=<b>\n\x1b[2J/" + "ž" * 400
GOOD = TrialRecord(
    key="0" * 24 + "-00000000",
    trial_id="0" * 24,
    study=STUDY,
    data_fingerprint="f" * 32,
    cell=CELL + "a",
    axes={"variant": "mine"},
    stage="final",
    number=2,
    repeat=0,
    seed=1,
    status="ok",
    error=None,
    settings={
        "lr": 0.5,
        "status": "the user's",
        "template": "ž" * 9000,
        "prefix": "wandb-artifact://lab/x:v0",
        "without": ["orth"],
        "a b": 1,
        "a/b": 2,
    },
    curves=[{"epoch": 1, "loss": 2.0, "val_nll": 9.0}, {"epoch": 2, "loss": math.nan, "val_nll": 8.0}],
    validation={"nll": 9.0, "../mine.py:cost": math.nan},
    test={"nll": 0.25},
    further_tests={"é (" * 200: {"nll": 0.75}},
    whole_validation={},
    seconds=1.5,
    ended=1_700_000_000.0,
)
NO_TESTS = {"stage": "tune", "test": {}, "further_tests": {}}
PRUNED = replace(GOOD, key="1" * 24 + "-00000001", status="pruned", **NO_TESTS)
FAILED = replace(
    PRUNED,
    key="2" * 24 + "-00000002",
    cell=CELL + "b",
    status="failed",
    error="![x](y)",
    curves=[],
    validation={},
)
STATUSES = {
    "tensorboard": ["STATUS_SUCCESS", "STATUS_SUCCESS", "STATUS_FAILURE"],
    "mlflow": ["FINISHED", "KILLED", "FAILED"],
    "wandb": ["ok 0", "pruned 0", "failed 1"],
}


def tracker(name, out):
    return closing(InOwnProcess(name, Folder(out), STUDY))


def without_nan(losses):
    return [(epoch, None if math.isnan(loss) else loss) for epoch, loss in losses]


@pytest.mark.parametrize("name", CLIENTS)
def test_a_tracker_keeps_each_trial_whole_whatever_its_texts_and_numbers(name, tmp_path, monkeypatch, capfd):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    records, out = [GOOD, PRUNED, FAILED], work / "my out"
    with tracker(name, out) as log:
        assert log.logged() == []
        for record in records:
            log(record)
        assert sorted(log.logged()) == [record.key for record in records]
    assert capfd.readouterr().out == ""
    assert list(work.iterdir()) == [out]

    runs = {run.parameters["status"]: run for run in READERS[name](out)}
    good, pruned, failed = (runs[record.status] for record in records)
    assert [good.status, pruned.status, failed.status] == STATUSES[name]
    assert good.group == pruned.group != failed.group
    assert without_nan(good.losses) == [(1, 2.0), (2, None)]
    assert (good.scores["val_nll"], good.scores["test_nll"], good.scores["curve/val_nll"]) == (9, 0.25, 8)
    assert math.isnan(float(good.scores["val_mine_py_cost"])) and 0.75 in good.scores.values()
    assert not any(score.startswith("test") for score in pruned.scores)
    texts = {"variant": "mine", "lr": "0.5", "setting_status": "the user's", "without": '["orth"]'}
    assert {key: str(good.parameters[key]) for key in texts} == texts
    assert "wandb-artifact://lab/x:v0" in good.parameters["prefix"]
    assert sorted(float(value) for key, value in good.parameters.items() if key.startswith("a_b")) == [1, 2]


def test_mlflow_completes_a_run_that_was_cut_short_and_leaves_deleted_ones(tmp_path, monkeypatch):
    with tracker("mlflow", tmp_path) as log:
        log(replace(GOOD, curves=GOOD.curves[:1]))
        log(FAILED)
        client = mlflow_client(tmp_path)
        runs = {run.info.status: run.info.run_id for run in client.search_runs(["1"])}
        client.update_run(runs["FINISHED"], "RUNNING")
        client.delete_run(runs["FAILED"])
        assert log.logged() == [FAILED.key]
        log(GOOD)
    (run,) = in_mlflow(tmp_path)
    assert (run.status, without_nan(run.losses)) == ("FINISHED", [(1, 2.0), (2, None)])

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "another")
    with tracker("mlflow", tmp_path / "other out") as log:
        assert log.logged() == []
        log(GOOD)
    assert len(client.search_runs([client.get_experiment_by_name("another").experiment_id])) == 1


def test_wandb_online_resumes_a_run_that_was_cut_short_and_fills_another_project(
    tmp_path, wandb_online, monkeypatch
):
    with tracker("wandb", tmp_path) as log:
        log(replace(GOOD, curves=GOOD.curves[:1]))
        shutil.rmtree(tmp_path / "tracked")
        assert log.logged() == []
        log(GOOD)
        assert log.logged() == [GOOD.key]
    (run,) = on_server(wandb_online)
    assert (run.status, without_nan(run.losses)) == ("ok 0", [(1, 2.0), (2, None)])

    monkeypatch.setenv("WANDB_PROJECT", "another")
    with tracker("wandb", tmp_path) as log:
        assert log.logged() == []
        log(GOOD)
    assert [run["project"] == "another" for run in wandb_online.values()] == [False, True]


def test_wandb_online_gets_the_final_trials_and_the_others_on_request(toy, wandb_online):
    study = toy.study(tune={"lr": [0.01, 0.02]}, seeds=1)
    assert toy.run(study, track="wandb").tracking_errors == {}
    assert [run["jobType"] for run in wandb_online.values()] == ["final"]
    assert toy.run(study, track=["wandb", "wandb:all", "tensorboard:final"]).tracking_errors == {}
    assert [run["jobType"] for run in wandb_online.values()] == ["final", "tune", "tune"]
    assert [run.parameters["stage"] for run in in_tensorboard(toy.out)] == ["final"]


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile"])
def test_databricks_needs_a_path_as_the_experiments_name_and_says_so(tmp_path, monkeypatch, uri):
    from search.tracking.clients.mlflow import Log

    client = mlflow_client(tmp_path)
    monkeypatch.setattr("mlflow.MlflowClient", lambda uri: client)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(TrackerError, match=r"'moods' is none; set MLFLOW_EXPERIMENT_NAME"):
        Log(Folder(tmp_path), "moods")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/moods")
    Log(Folder(tmp_path), "moods")(GOOD)
    assert len(client.search_runs([client.get_experiment_by_name("/Users/me/moods").experiment_id])) == 1


def test_wandb_does_not_count_a_run_whose_scores_the_server_refused(tmp_path, wandb_online):
    with tracker("wandb", tmp_path) as log:
        log(replace(GOOD, curves=[]))
        shutil.rmtree(tmp_path / "tracked")
        (stored,) = wandb_online.values()
        stored["refuse"] = True
        with pytest.raises(TrackerError, match=r"did not take the run's scores: .*403"):
            log(GOOD)
        assert log.logged() == []
        log(GOOD)
    assert without_nan(on_server(wandb_online)[0].losses) == [(1, 2.0), (2, None)]


def test_wandb_offline_replaces_a_run_that_was_cut_short(tmp_path):
    with tracker("wandb", tmp_path) as log:
        log(GOOD)
        log(GOOD)
    assert len(list(tmp_path.glob("wandb/offline-run-*"))) == 1


def test_wandb_with_no_login_says_so_and_asks_nothing(tmp_path, wandb_online, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    with tracker("wandb", tmp_path) as log, pytest.raises(TrackerError, match=r"not logged in.*wandb login"):
        log.logged()


def test_a_tracker_whose_process_dies_gets_another(tmp_path):
    with tracker("tensorboard", tmp_path) as log:
        log(GOOD)
        (process,) = helpers_of(psutil.Process())
        process.kill()
        with pytest.raises(TrackerError, match="died"):
            log(PRUNED)
        log(FAILED)
    assert len(in_tensorboard(tmp_path)) == 2
    assert helpers_of(psutil.Process()) == []


def helpers_of(driver):
    children = (child for child in driver.children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in children if "search.tracking.own_process" in child.cmdline()]


def test_the_users_own_runs_are_left_alone(toy, monkeypatch):
    import mlflow
    import wandb

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    monkeypatch.setenv("WANDB_RUN_ID", "mine")
    mlflow.set_tracking_uri(f"sqlite:///{toy.folder}/mlflow.db")
    try:
        settings = {"x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True}
        with mlflow.start_run() as own, wandb.init(dir=toy.folder, settings=settings) as own_wandb:
            assert toy.run(toy.study(), track=["mlflow", "wandb"]).tracking_errors == {}
            assert wandb.run is own_wandb and not own_wandb.config.keys()
            assert mlflow.active_run() is own and mlflow.get_run(own.info.run_id).data.params == {}
            own_wandb.log({"still": 1})
            assert own_wandb.summary["still"] == 1
        study = mlflow.get_experiment_by_name("study")
        assert len(mlflow_client(toy.folder).search_runs([study.experiment_id])) == 2
        assert len(list(toy.out.glob("wandb/offline-run-*"))) == 2
    finally:
        wandb.teardown()
        mlflow.set_tracking_uri(None)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_server_that_never_answers_keeps_no_process_from_ending(toy, number):
    toy.run(toy.study())
    with socket.create_server(("127.0.0.1", 0)) as server:
        environment = os.environ | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{server.getsockname()[1]}"}
        command = [EPISWEEP, "run", toy.study(), "--out", toy.out, "--workers=0", "--track=mlflow"]
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as driver:
            try:
                next(line for line in driver.stderr if "Still logging" in line)
                (helper,) = helpers_of(psutil.Process(driver.pid))
                with server.accept()[0]:
                    driver.send_signal(number)
                    said = driver.stderr.read()
                    until(lambda: has_ended(helper), "the tracker's process", 60)
                assert driver.wait() == (0 if number == signal.SIGTERM else -number)
            finally:
                driver.kill()
    assert ("mlflow lacks up to 2 trials" in said) == (number == signal.SIGTERM)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_tensorboard_logs_go_to_a_bucket_and_come_home_with_the_results(toy, aws):
    uri, study = aws.uri(f"{aws.new_bucket()}/out"), toy.study(compare={"shots": [3, 5]})
    assert toy.run(study, uri, track="tensorboard").tracking_errors == {}
    for name in ("mlflow.db", "wandb/offline-run-1/logs/debug.log"):
        Folder(uri).write(name, b"")
    assert search.pull(uri, toy.out).left_behind == ("mlflow", "wandb")
    assert not (toy.out / "wandb").exists()
    logged = {run.parameters["trial_id"]: run.scores["test_nll"] for run in in_tensorboard(toy.out)}
    assert logged == {row["trial_id"]: pytest.approx(row["test_nll"]) for row in toy.trials()}

    before = {path: path.stat().st_ino for path in toy.out.rglob("*tfevents*")}
    toy.run(study, track="tensorboard")
    assert {path: path.stat().st_ino for path in toy.out.rglob("*tfevents*")} == before
