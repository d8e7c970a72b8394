"""The driver on several simulated GPUs, whose workers answer at once."""

from dataclasses import replace

import pytest

from cluster.storage import Folder
from search.placement.allocation import Needs, Request, allocate, workers_sharing
from search.placement.groups import Placement
from search.placement.machines import Node
from search.planning.design import Design
from search.running.event_loop import execute
from search.running.progress import Display
from search.scheduling.schedule import Schedule
from search.store.output import opened
from search.store.records import read_records
from search.study import load_study
from search.vocabulary import Card, Place
from search.workers.backend import Capacity, Host, JobReport, Joined, Lost, Reported
from tests.search.running.test_event_loop import Watched, one_trial_a_job
from tests.search.running.test_nodes import failure

__all__ = ["one_trial_a_job"]

ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"


class Gpus(Watched):
    """As Ray does, it fills one before the next. `fault(gpu, record)` may give a report, or `Lost`."""

    def __init__(self, gigabytes, fault=lambda gpu, record: None, **capacity):
        super().__init__(0)
        self.cards = [Card(size * 1e9, number=str(at), uuid=str(at)) for at, size in enumerate(gigabytes)]
        self.fault, self.facts = fault, capacity
        self.gpu_of, self.jobs, self.avoided, self.waiting, self.notes = {}, [], [], [], []

    def host(self, gpu):
        return Host("a", "a", gpus=len(self.cards))

    def use(self, gpu, gigabytes):
        self.cards[gpu] = replace(self.cards[gpu], used=gigabytes * 1e9)

    def capacity(self):
        for worker in list(self.waiting):
            self._place(worker)
        return Capacity(len(self.cards) * self.sharing, **self.facts)

    def add(self, worker, is_beside_gpus):
        self.waiting.append(worker)
        self._place(worker)

    def avoid(self, hosts):
        self.avoided = [host.name for host in hosts]

    def _place(self, worker):
        for gpu, card in enumerate(self.cards):
            if (
                list(self.gpu_of.values()).count(gpu) < self.sharing
                and self.host(gpu).name not in self.avoided
            ):
                self.gpu_of[worker] = gpu
                self.waiting.remove(worker)
                self._post(Joined(worker, Place(card.uuid, card), self.host(gpu)))
                return

    def send(self, jobs):
        for worker, job in jobs.items():
            if job is None:
                self.gpu_of.pop(worker, None)
                continue
            gpu, record = self.gpu_of[worker], job.groups[0][0].record
            self.jobs.append((gpu, worker, record.trial_id))
            report = self.fault(gpu, record)
            if report is Lost:
                self._post(Lost(worker, "a segmentation fault"))
            elif report:
                self._post(Reported(worker, replace(report, card=self.cards[gpu])))
            else:
                super().send({worker: job})

    def run(self, toy, request=None, **keys):
        """Gives why it stopped, and its trials' statuses."""
        request = request or Request(fuse=1)
        design = Design.of(load_study(toy.study({"train": "all"}, **keys)), gpu=True)
        schedule, needs, display = Schedule(design, {}), Needs.of(design), Display(False)
        allocation = allocate(request, [Node(64, cards=tuple(self.cards))], needs)
        self.sharing, display.say = workers_sharing(allocation.gpus), self.notes.append
        self.placement = Placement(request, allocation, needs)
        with opened(Folder(toy.out), design.study.name, print) as output:
            execute(schedule, design.manifest(), output, self, self.placement, 20, display)
        return schedule.stopped, sorted(row["status"] for row in read_records(Folder(toy.out)).to_pylist())

    def count(self, gpu):
        return sum(each == gpu for each, *_ in self.jobs)


def out_of_memory(record):
    report = failure(record, "OutOfMemoryError: CUDA out of memory")
    report.groups[0].out_of_memory = {record.trial_id}
    return replace(report, ran_short=True)


@pytest.mark.parametrize(
    "report",
    [
        lambda record: failure(record, ILLEGAL),
        lambda record: replace(failure(record, ILLEGAL), is_last=True),
        lambda _: JobReport(gpu_trouble="torch cannot use it", is_last=True),
        lambda _: Lost,
    ],
)
def test_a_broken_gpu_is_set_aside_and_the_nodes_others_go_on(toy, report):
    gpus = Gpus([40] * 4, lambda gpu, record: gpu == 1 and report(record))
    assert gpus.run(toy, seeds=88) == (None, ["ok"] * 88)
    assert gpus.count(1) <= 8 and gpus.avoided == []
    assert sum("GPU 1 is set aside" in note for note in gpus.notes) == 1


def test_a_gpu_that_was_set_aside_is_tried_again(toy, monkeypatch):
    monkeypatch.setattr("search.running.health.GPU_PAUSE", 0.1)
    gpus = Gpus([40], lambda *_: len(gpus.jobs) == 1 and JobReport(gpu_trouble="it hangs", is_last=True))
    assert gpus.run(toy, seeds=12) == (None, ["ok"] * 12)
    assert any("set aside" in note for note in gpus.notes)


def test_an_error_that_no_gpu_could_cause_is_believed_at_once(toy):
    gpus = Gpus([40] * 4, lambda _, record: record.seed == 0 and failure(record, "KeyError: 'lr'"))
    assert gpus.run(toy, seeds=9) == (None, ["failed"] + ["ok"] * 8) and len(gpus.jobs) == 9


@pytest.mark.parametrize(("count", "most_tries"), [(1, 2), (4, 4)])
def test_a_trials_own_cuda_error_fails_it_and_costs_no_gpu(toy, count, most_tries):
    gpus = Gpus([40] * count, lambda _, r: r.seed == 0 and replace(failure(r, ILLEGAL), is_last=True))
    assert gpus.run(toy, seeds=40) == (None, ["failed"] + ["ok"] * 39)
    assert 2 <= len(gpus.jobs) - 39 <= most_tries and not any("set aside" in note for note in gpus.notes)


def test_a_full_gpu_gets_no_job_and_the_workers_that_were_asked_for_run_elsewhere(toy, monkeypatch):
    monkeypatch.setattr("search.running.event_loop._TICK", 0.0)
    gpus = Gpus([40] * 4, most_working=2)
    gpus.use(0, 39.8)
    assert gpus.run(toy, Request(workers=2, fuse=1), seeds=30) == (None, ["ok"] * 30)
    assert {gpu for gpu, *_ in gpus.jobs} == {1, 2}


def test_when_a_neighbour_leaves_more_workers_start(toy):
    def leave(gpu, record):
        if len(gpus.jobs) == 10:
            gpus.use(0, 0)
            return JobReport()
        return None

    gpus = Gpus([80], leave)
    gpus.use(0, 78.5)
    gpus.run(toy, seeds=40)
    assert len({worker for _, worker, _ in gpus.jobs[:10]}) == 1
    assert len({worker for _, worker, _ in gpus.jobs}) == 4


def test_a_neighbour_that_fills_a_gpu_costs_its_trials_nothing(toy):
    def fill(gpu, record):
        if gpu == 0 and gpus.count(0) > 6:
            gpus.use(0, 39.8)
            return out_of_memory(record)
        return None

    gpus = Gpus([40, 40], fill)
    assert gpus.run(toy, seeds=88) == (None, ["ok"] * 88)
    assert gpus.count(0) <= 10 and not gpus.placement._least_memory


def test_a_trial_that_a_small_gpu_cannot_hold_goes_to_a_large_one(toy):
    gpus = Gpus([12, 80], lambda gpu, record: gpu == 0 and record.seed % 2 and out_of_memory(record))
    assert gpus.run(toy, seeds=12) == (None, ["ok"] * 12)


def test_a_trial_that_only_one_gpu_can_hold_is_not_in_doubt_for_ever(toy):
    def fault(gpu, record):
        return record.seed == 0 and (failure(record, ILLEGAL) if gpu else out_of_memory(record))

    assert Gpus([12, 80], fault).run(toy, seeds=12) == (None, ["failed"] + ["ok"] * 11)


def test_a_cloud_replaces_a_node_whose_only_gpu_is_broken(toy):
    class OneOnEachNode(Gpus):
        def host(self, gpu):
            return Host(str(gpu), str(gpu), gpus=1)

    gpus = OneOnEachNode([40, 40], lambda gpu, r: gpu == 0 and failure(r, ILLEGAL), replaces_nodes=True)
    assert gpus.run(toy, seeds=60) == (None, ["ok"] * 60) and gpus.avoided == ["0"]
