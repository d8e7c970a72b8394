"""The driver with workers that answer at once, and a store that the test holds up."""

import json
import os
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import search
from benchmarks.sleeping_workers import Simulated, Sleeper
from cluster.storage import Folder
from search.features import requests
from search.features.requests import FeatureRequests
from search.placement.allocation import Needs, Request
from search.placement.groups import Placement
from search.planning.design import Design
from search.running import pool, writer
from search.running.event_loop import execute
from search.running.progress import Display
from search.scheduling.schedule import Schedule
from search.store import schema
from search.store.manifest import installed_versions
from search.store.output import opened
from search.store.records import read_records
from search.study import load_study
from search.workers.backend import Lost, Reported

# It trains the encoder, so it needs no features.
NO_FEATURES = {"train": "all"}


class Watched(Simulated):
    """`on_job(worker, trial id)` may take the job itself, by giving True."""

    def __init__(self, count, on_job=lambda *_: None):
        super().__init__(count, Sleeper(0.001))
        self.on_job, self.sent, self.added, self.ended = on_job, [], [], []

    def add(self, worker, is_beside_gpus):
        self.added.append(worker)
        super().add(worker, is_beside_gpus)

    def send(self, jobs):
        for worker, job in jobs.items():
            if job is None:
                self.ended.append(worker)
                continue
            self.sent.append(job.groups[0][0].record.trial_id)
            if not self.on_job(worker, self.sent[-1]):
                super().send({worker: job})


@pytest.fixture(autouse=True)
def one_trial_a_job(monkeypatch):
    monkeypatch.setattr("search.running.dispatcher._JOB_SECONDS", 1e-12)


@contextmanager
def ready(toy, backend, **keys):
    design = Design.of(load_study(toy.study(NO_FEATURES, **keys)))
    schedule, needs = Schedule(design, {}), Needs.of(design)
    placement = Placement(Request(), backend.allocate(needs), needs)
    with opened(Folder(toy.out), design.study.name, print) as output:
        yield (
            schedule,
            lambda: execute(schedule, design.manifest(), output, backend, placement, 60, Display(False)),
        )


def test_jobs_go_out_while_the_store_hangs_and_none_counts_until_it_is_stored(toy, monkeypatch):
    write, released, ended_meanwhile = Folder.write, threading.Event(), []

    def hanging(folder, name, content):
        assert not name.startswith("trials/") or released.wait(60)
        write(folder, name, content)

    def on_job(worker, trial_id):
        if len(backend.sent) == 40:
            ended_meanwhile.append(len(schedule.ended))
            released.set()

    monkeypatch.setattr(Folder, "write", hanging)
    backend = Watched(4, on_job)
    with ready(toy, backend, seeds=40) as (schedule, run):
        run()
    records = read_records(Folder(toy.out))
    assert ended_meanwhile == [0] and schedule.is_done and len(records) == len(set(backend.sent)) == 40
    assert len(records["file"].unique()) <= 6


def test_a_record_that_cannot_be_stored_does_not_count(toy, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("search.running.writer.write_records", full)
    with ready(toy, Watched(2), seeds=4) as (schedule, run):
        run()
    assert schedule.ended == {} and "No space left" in search.status(toy.out).reason


def test_a_report_that_arrives_after_word_of_its_workers_death_counts_once(toy):
    def on_job(worker, trial_id):
        if len(backend.sent) == 1:
            backend._post(Lost(worker, "killed"))

    backend = Watched(2, on_job)
    with ready(toy, backend, seeds=6) as (schedule, run):
        run()
    assert schedule.is_done and len(backend.sent) == 7 and len(read_records(Folder(toy.out))) == 6


def test_no_more_workers_start_than_there_are_trials_and_idle_ones_end(toy, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_LIMIT", 0.0)
    held = []

    class Holding(Watched):
        def send(self, jobs):
            if not held:
                held.append(jobs.popitem())
            super().send(jobs)
            if len(self.ended) == 4 and len(self.sent) == 4:
                super().send(dict(held))

    backend = Holding(64)
    with ready(toy, backend, seeds=5) as (schedule, run):
        run()
    assert schedule.is_done and len(backend.added) == 5 and len(backend.ended) >= 4


def test_ctrl_c_stores_the_records_that_have_arrived(toy, monkeypatch):
    monkeypatch.setattr("search.running.event_loop._BATCH_SECONDS", 1000)
    backend = Watched(1, lambda *_: len(backend.sent) == 5 and not os.kill(os.getpid(), signal.SIGINT))
    with ready(toy, backend, seeds=9) as (schedule, run):
        run()
    assert schedule.stopped == "it was interrupted" and len(read_records(Folder(toy.out))) == 4
    assert search.status(toy.out).state == "stopped"


def test_a_run_whose_folder_is_renamed_stops_and_makes_no_new_one(toy):
    backend = Watched(1, lambda *_: len(backend.sent) == 3 and not toy.out.rename(toy.folder / "moved"))
    with ready(toy, backend, seeds=9) as (schedule, run), pytest.raises(OSError, match="renamed"):
        run()
    assert not schedule.is_done and not (toy.out / "manifest.json").exists()


def test_a_whole_split_is_shared_once_however_many_draws_come_between(toy, monkeypatch):
    monkeypatch.setattr(requests, "_DRAWN_BYTES", 1)
    design = Design.of(load_study(toy.study(NO_FEATURES, compare={"shots": [5, "all"]}, seeds=6)))
    sizes = []
    shared = requests.Blocks(FeatureRequests(), lambda rows: sizes.append(len(rows.labels)))
    for pending in Schedule(design, {}).take_new():
        shared.of(pending.trial)
    assert sizes.count(np.max(sizes)) == 1 and len(sizes) > 12


def test_each_record_keeps_the_versions_that_it_ran_with(toy, monkeypatch):
    toy.run(toy.study(seeds=1))
    monkeypatch.setattr("search.workers.worker.installed_versions", lambda: {"torch": "99"})
    toy.run(toy.study(seeds=2))
    versions = pq.read_table(toy.out / "trials.parquet")["versions"].to_pylist()
    assert list(map(json.loads, versions)) == [installed_versions(), {"torch": "99"}]


@pytest.mark.parametrize(("limit", "threads"), [("1", 1), ("3,1", 3), ("64", 4), ("", 4)])
def test_a_run_in_the_callers_process_keeps_to_its_limit_of_threads(toy, monkeypatch, limit, threads):
    monkeypatch.setattr("search.placement.machines.cores", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    before, study = torch.get_num_threads(), toy.study(NO_FEATURES | {"epochs": 1}, seeds=1)
    toy.run(study)
    search.debug(study)
    assert toy.trials()[0]["threads"] == threads and torch.get_num_threads() == before


def test_a_run_says_why_it_trains_again_and_shows_escape_codes_as_text(toy, capsys):
    toy.run(toy.study(name="a\x1b[2Jb"))
    train = toy.folder / "train.csv"
    header, *rows = train.read_text().splitlines()
    train.write_text("\n".join([header, *sorted(rows)]))
    assert "their order changed" in " ".join(search.plan(toy.study(name="a\x1b[2Jb"), toy.out).warnings)
    toy.run(toy.study(name="a\x1b[2Jb"), progress=True)
    said = capsys.readouterr().err
    assert "their order changed" in said and "a\\x1b[2Jb" in said and "\x1b" not in said


def test_a_fault_in_one_event_loses_none_of_those_behind_it(toy, monkeypatch):
    handle, write, stored = pool.Pool.handle, writer.write_records, threading.Event()
    reports, may_store = iter(range(9)), threading.Event()

    def slow(folder, records):
        assert may_store.wait(60)
        return write(folder, records)

    def failing(self, event):
        if isinstance(event, Reported) and next(reports) == 1:
            may_store.set()
            assert stored.wait(60)
            raise OSError("the cache is full")
        return handle(self, event)

    monkeypatch.setattr(writer, "write_records", slow)
    monkeypatch.setattr(writer.IndexKeeper, "update", lambda *_: stored.set())
    monkeypatch.setattr(pool.Pool, "handle", failing)
    with ready(toy, Watched(1), seeds=9) as (schedule, run):
        run()
    assert "the cache is full" in schedule.stopped and len(schedule.ended) == 1


def test_a_signal_between_two_jobs_in_this_process_starts_no_other(toy, monkeypatch):
    finish = Schedule.finish

    def signalled(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        finish(*arguments)

    monkeypatch.setattr(Schedule, "finish", signalled)
    result = toy.run(toy.odd_study(seeds=3))
    assert result.stopped == "it was interrupted" and len(toy.noted("start")) == result.trained == 1


def test_ctrl_c_while_the_workers_end_leaves_the_study_done(toy):
    class Interrupted(Watched):
        @contextmanager
        def start(self, setup, post):
            with super().start(setup, post) as workers:
                yield workers
            raise KeyboardInterrupt

    with ready(toy, Interrupted(1)) as (_, run):
        run()
    assert search.status(toy.out).state == "done"


def test_a_model_that_no_report_told_of_goes_when_it_is_beaten(toy):
    def on_job(worker, trial_id):
        Folder(toy.out).write(schema.weights_file(trial_id), b"weights")

    with ready(toy, Watched(2, on_job), seeds=5) as (schedule, run):
        run()
    assert [path.stem for path in (toy.out / "weights").iterdir()] == [schedule.best_seeds.of(0).trial_id]


def test_the_last_manifest_does_not_wait_for_deletions(toy, monkeypatch):
    delete, write, done = Folder.delete, Folder.write, threading.Event()

    def slow(folder, name):
        assert not name.startswith("weights/") or done.wait(60)
        delete(folder, name)

    def watched(folder, name, content):
        write(folder, name, content)
        if name == schema.MANIFEST and b'"state":"done"' in content:
            done.set()

    monkeypatch.setattr(Folder, "delete", slow)
    monkeypatch.setattr(Folder, "write", watched)
    toy.run(toy.study(seeds=8, metric="nll"), fuse=1)
    assert len(list((toy.out / "weights").iterdir())) == 1
