"""The driver on simulated nodes that are broken, small, late or refused."""

import math
from dataclasses import replace

import pytest

import search
from cluster.autoscaler import Autoscaler, Outlook
from cluster.launch.file import LaunchFile
from cluster.storage import Folder
from search.on_ray import backends, nodes
from search.placement.allocation import Needs, Request
from search.placement.machines import Node
from search.running import pool
from search.store.records import read_records
from search.vocabulary import Place
from search.workers.backend import Capacity, GroupReport, Host, JobReport, Joined, Reported
from tests.cluster.examples import example
from tests.search.running.test_event_loop import Watched, one_trial_a_job, ready

__all__ = ["one_trial_a_job"]


class Cluster(Watched):
    """Each letter of `places` is room for a worker on that node. `fault(node, record)` may give a report."""

    def __init__(self, places, fault=lambda node, record: None, **capacity):
        super().__init__(len(places))
        self.places, self.fault, self.facts = list(places), fault, capacity
        self.node_of, self.ran_on, self.avoided = {}, [], []

    def capacity(self):
        return Capacity(len(self.places), nodes=len(set(self.places)), **self.facts)

    def add(self, worker, is_beside_gpus):
        self.added.append(worker)
        taken = [node for number, node in self.node_of.items() if number not in self.ended]
        for node in self.places:
            if taken.count(node) < self.places.count(node):
                self.node_of[worker] = node
                self._post(Joined(worker, Place(), Host(node, node)))
                break

    def avoid(self, hosts):
        self.avoided += sorted({host.name for host in hosts} - set(self.avoided))
        self.places = [node for node in self.places if node not in self.avoided]

    def send(self, jobs):
        for worker, job in jobs.items():
            if job:
                self.ran_on.append(self.node_of[worker])
            if job and (report := self.fault(self.node_of[worker], job.groups[0][0].record)):
                self._post(Reported(worker, report))
            else:
                super().send({worker: job})


def failure(record, error="OSError: libfoo.so is missing"):
    return JobReport([GroupReport([replace(record, error=error, traceback="Traceback")])])


def run_on(toy, cluster, **keys):
    with ready(toy, cluster, **keys) as (schedule, run):
        run()
    return schedule.stopped, [record["status"] for record in read_records(Folder(toy.out)).to_pylist()]


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        (failure, "trials fail there that pass elsewhere: OSError: libfoo.so"),
        (lambda _: JobReport(trouble="cannot fetch the encoder"), "cannot fetch the encoder"),
    ],
)
def test_a_broken_node_is_blamed_and_no_trial(toy, monkeypatch, report, reason):
    notes = []
    monkeypatch.setattr("search.running.dispatcher.Dispatcher.note", lambda _, note: notes.append(note))
    cluster = Cluster("aabb", lambda node, record: node == "a" and report(record))
    assert run_on(toy, cluster, seeds=88) == (None, ["ok"] * 88)
    assert cluster.avoided == ["a"] and cluster.ran_on.count("a") <= 4
    assert f"the node a is set aside, and its trials go to others: {reason}" in " ".join(notes)


def test_trials_that_fail_everywhere_are_to_blame_and_are_not_each_tried_on_every_node(toy):
    cluster = Cluster(
        "abcd", lambda node, record: record.seed > 0 and failure(record, f"ValueError: size {record.seed}")
    )
    stopped, statuses = run_on(toy, cluster, seeds=40)
    assert (stopped, sorted(statuses)) == (None, ["failed"] * 39 + ["ok"])
    assert cluster.avoided == [] and len(cluster.ran_on) <= 44


def test_one_failure_that_passes_elsewhere_costs_neither_the_trial_nor_the_node(toy):
    cluster = Cluster("ab", lambda node, record: len(cluster.ran_on) == 1 and failure(record))
    assert run_on(toy, cluster, seeds=20) == (None, ["ok"] * 20)
    assert cluster.avoided == [] and len(cluster.ran_on) == 21


def test_a_node_that_breaks_after_it_has_passed_trials_is_blamed_too(toy):
    cluster = Cluster(
        "abcd", lambda node, record: node == "a" and cluster.ran_on.count("a") > 1 and failure(record)
    )
    assert run_on(toy, cluster, seeds=88) == (None, ["ok"] * 88) and cluster.avoided == ["a"]


def test_a_trials_own_error_does_not_excuse_a_broken_nodes_error_of_the_same_type(toy):
    first = []

    def fault(node, record):
        if node == "a":
            return failure(record, "RuntimeError: CUDA error: uncorrectable ECC error")
        first.append(record.trial_id)
        return record.trial_id == first[0] and failure(record, "RuntimeError: shapes differ")

    cluster = Cluster("ab", fault)
    stopped, statuses = run_on(toy, cluster, seeds=88)
    assert (stopped, sorted(statuses), cluster.avoided) == (None, ["failed"] + ["ok"] * 87, ["a"])


def test_a_broken_first_node_waits_for_one_that_is_booting(toy):
    class Booting(Cluster):
        looks = 0

        def capacity(self):
            self.looks += bool(self.ran_on)
            if self.looks == 8:
                self.places.append("b")
                self.add(1, False)
            return replace(super().capacity(), beyond=1, outlook=Outlook(starting=int(self.looks < 8)))

    cluster = Booting("a", lambda node, record: node == "a" and failure(record))
    assert run_on(toy, cluster, seeds=30) == (None, ["ok"] * 30) and cluster.avoided == ["a"]


@pytest.mark.parametrize(("broken", "stopped", "avoided"), [("a", None, "a"), ("abcdefg", "no disk", "abc")])
def test_a_cloud_replaces_a_broken_node_but_not_for_ever(toy, broken, stopped, avoided):
    class Replacing(Cluster):
        def avoid(self, hosts):
            super().avoid(hosts)
            self.places.append(chr(ord(self.avoided[-1]) + 1))

        def capacity(self):
            return Capacity(1, replaces_nodes=True)

    cluster = Replacing("a", lambda node, _: node in broken and JobReport(trouble="no disk"))
    assert run_on(toy, cluster, seeds=3)[0] == stopped and cluster.avoided == list(avoided)


def test_set_ups_are_hopeless_only_once_two_whole_waves_have_failed(tmp_path, monkeypatch):
    report, autoscaler, hopeless = {}, Autoscaler(tmp_path), []
    monkeypatch.setattr("cluster.autoscaler._report", lambda: report)
    for starting, failed in [(4, 0), (1, 3), (4, 1), (0, 4)]:
        report["pending_nodes"] = range(starting)
        with (tmp_path / "monitor.log").open("a") as log:
            log.write("Terminating the node with id i-1 (launch failed)\n" * failed)
        hopeless.append(autoscaler.outlook().is_hopeless)
    assert hopeless == [False, False, False, True]


def test_on_one_node_a_failure_is_believed_at_once(toy):
    cluster = Cluster("aa", lambda node, record: record.seed == 0 and failure(record))
    assert sorted(run_on(toy, cluster, seeds=3)[1]) == ["failed", "ok", "ok"] and len(cluster.ran_on) == 3


def test_with_every_node_broken_the_run_stops_and_has_failed_no_trial(toy):
    cluster = Cluster("ab", lambda *_: JobReport(trouble="cannot fetch the encoder"))
    assert run_on(toy, cluster, seeds=9) == ("cannot fetch the encoder", [])


def test_only_as_many_workers_take_jobs_as_a_nodes_memory_holds(toy):
    busy = set()
    cluster = Cluster("aaaabbbb", most_on=lambda host, _: {"a": 1, "b": 3}[host.name])
    cluster.on_job = lambda worker, _: busy.add(worker)
    assert run_on(toy, cluster, seeds=30) == (None, ["ok"] * 30)
    assert sorted(cluster.node_of[worker] for worker in busy) == list("abbb")


@pytest.mark.parametrize(("seeds", "asked"), [(200, 128), (20, 20)])
def test_all_the_workers_that_the_queue_can_use_are_asked_for_at_once(toy, seeds, asked):
    outlook = Outlook(refusals=("no quota",), is_hopeless=True)
    cluster = Cluster("", beyond=128, outlook=outlook)
    assert run_on(toy, cluster, seeds=seeds) == ("no quota", [])
    assert len(cluster.added) == asked and search.status(toy.out).reason == "no quota"


def test_workers_that_wait_for_a_node_are_withdrawn_once_no_job_is_left_for_them(toy, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_LIMIT", 0.0)
    held = {}

    class HoldingTheLast(Cluster):
        def send(self, jobs):
            if len(self.ran_on) == 5 and jobs.get(0):
                held[0] = jobs.pop(0)
            super().send(jobs)
            if len(self.ended) == 5 and held:
                super().send({0: held.pop(0)})

    cluster = HoldingTheLast("a", beyond=9)
    assert run_on(toy, cluster, seeds=6) == (None, ["ok"] * 6)
    assert sorted(cluster.ended) == [1, 2, 3, 4, 5]


@pytest.fixture
def capacity_of(monkeypatch, tmp_path):
    """Of a cloud with up to 32 workers of this size, when these nodes have joined."""

    def capacity_of(size, needs, workers=None, **joined):
        (tmp_path / "aws.yaml").write_text(example("aws").replace("max_workers: 4", "max_workers: 32"))
        launch = LaunchFile.read(tmp_path / "aws.yaml")
        launch.node_types["worker"]["resources"] = size
        monkeypatch.setattr(LaunchFile, "on_head", lambda: launch)
        monkeypatch.setattr(nodes, "described_nodes", lambda: [Node(0, 0)])
        monkeypatch.setattr(nodes, "ray_nodes", lambda: {"head": Node(0, 0), **joined})
        monkeypatch.setattr(backends, "logs_folder", lambda: tmp_path)
        monkeypatch.setattr("cluster.autoscaler._report", dict)
        ray = backends.JoinedRay(Request(workers), may_grow=True)
        return ray._capacity(ray.allocate(needs), frozenset())

    return capacity_of


def test_a_frozen_study_may_ask_for_every_gpu_of_the_launch_file(capacity_of):
    capacity = capacity_of({"CPU": 4, "GPU": 1}, Needs(gpu=True, has_heads=True))
    assert (capacity.fitting, capacity.beyond) == (0, 32 * 4)


@pytest.mark.parametrize("workers", [None, 64])
def test_a_late_node_of_16_cores_and_32_gb_fine_tunes_with_half_its_cores(capacity_of, workers):
    capacity = capacity_of({"CPU": 16}, Needs(False, False, [3e9]), workers, late=Node(16, 0))
    assert capacity.fitting == 16
    assert capacity.most_on(Host("late", "late", 32e9), False) == 8
    assert capacity.most_on(Host("late", "late", math.inf), False) == 16


def test_a_node_that_was_set_aside_is_tried_again(toy, monkeypatch):
    monkeypatch.setattr("search.running.health.NODE_PAUSE", 0.1)

    class Mending(Cluster):
        def avoid(self, hosts):
            self.places = sorted({"a", "b"} - {host.name for host in hosts})

        def send(self, jobs):
            """The sound node ends no trial until the other has had a second job."""
            self.held |= jobs
            if self.ran_on.count("a") or any(self.node_of.get(worker) == "a" for worker in self.held):
                for worker in [
                    w for w in self.held if self.node_of.get(w) != "b" or self.ran_on.count("a") > 1
                ]:
                    super().send({worker: self.held.pop(worker)})

    cluster = Mending("ab", lambda node, _: cluster.ran_on == ["a"] and JobReport(trouble="no disk"))
    cluster.held = {}
    assert run_on(toy, cluster, seeds=6) == (None, ["ok"] * 6) and cluster.ran_on.count("a") > 1
