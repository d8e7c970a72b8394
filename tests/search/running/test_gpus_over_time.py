"""The pool on a clock of its own, with workers that take time to start and that really hold memory."""

import heapq
import math
import time
from collections import Counter
from dataclasses import replace
from itertools import count

import pytest

from benchmarks.sleeping_workers import report_of
from cluster.storage import Folder
from search.features.requests import FeatureRequests
from search.placement.allocation import Needs, Request, allocate, roomiest_first, workers_sharing
from search.placement.groups import Placement
from search.placement.machines import Node
from search.planning.design import Design
from search.running.dispatcher import Dispatcher
from search.running.event_loop import _worker_setup
from search.running.pool import Pool
from search.scheduling.schedule import Schedule
from search.study import load_study
from search.vocabulary import Card, Place
from search.workers.backend import Capacity, Host, Joined, Lost, Reported, Seen
from tests.search.running.test_event_loop import one_trial_a_job
from tests.search.running.test_gpus import ILLEGAL, out_of_memory
from tests.search.running.test_nodes import failure

__all__ = ["one_trial_a_job"]


class Box:
    """A worker holds `context` GB once it has worked, and reports `own`. A job takes `needs(record)` GB."""

    in_driver = False

    def __init__(self, gigabytes, fault=lambda gpu, record: None, hosts=None, **facts):
        self.cards = [Card(size * 1e9, number=str(at), uuid=str(at)) for at, size in enumerate(gigabytes)]
        self.fault, self.hosts = fault, hosts or "a" * len(gigabytes)
        self.others, self.needs = lambda gpu, now: 0, lambda record: 0
        self.context = self.own = 0.6
        self.seconds, self.is_own_ray = lambda record: 30 + record.seed % 7, hosts is None
        vars(self).update(facts)
        self.now, self.due, self.order = 0.0, [], count()
        self.gpu_of, self.waiting, self.opened, self.taken, self.avoided = {}, [], set(), {}, set()
        self.jobs, self.notes, self.records, self.started = [], [], [], 0

    def later(self, seconds, action):
        heapq.heappush(self.due, (self.now + seconds, next(self.order), action))

    def look(self, gpu, worker=None):
        ours = sum(
            self.context * (each in self.opened) + self.taken.get(each, 0)
            for each, at in self.gpu_of.items()
            if at == gpu
        )
        used = min((ours + self.others(gpu, self.now)) * 1e9, self.cards[gpu].memory)
        return replace(self.cards[gpu], used=used, own=self.own * 1e9 if worker in self.opened else None)

    def capacity(self):
        nodes = 0 if self.is_own_ray else len(set(self.hosts) - self.avoided)
        return Capacity(len(self.given) * self.sharing, nodes=nodes, most_working=self.most)

    def describe(self):
        return "simulated"

    def avoid(self, hosts):
        self.avoided = {host.id for host in hosts}

    def add(self, worker, is_beside_gpus):
        self.waiting.append(worker)

    def _place(self, worker):
        for gpu in self.given:
            if list(self.gpu_of.values()).count(gpu) < self.sharing and self.hosts[gpu] not in self.avoided:
                self.gpu_of[worker] = gpu
                self.waiting.remove(worker)
                self.started += 1
                return self.later(8, lambda: self._join(worker, gpu))  # noqa: B023
        return None

    def _join(self, worker, gpu):
        name = self.hosts[gpu]
        self.later(3, lambda: self._idle(worker))
        return Joined(worker, Place(str(gpu), self.look(gpu)), Host(name, name, gpus=self.hosts.count(name)))

    def _idle(self, worker):
        if worker not in self.gpu_of:
            return None
        self.later(3, lambda: self._idle(worker))
        return None if worker in self.taken else Seen(worker, self.look(self.gpu_of[worker], worker))

    def send(self, jobs):
        for worker, job in jobs.items():
            if job:
                self._start(worker, job)
            else:
                self.gpu_of.pop(worker, None)
                self.waiting = [each for each in self.waiting if each != worker]

    def _start(self, worker, job):
        gpu, record = self.gpu_of[worker], job.groups[0][0].record
        self.jobs.append((gpu, record.seed, self.now))
        self.opened.add(worker)
        report = self.fault(gpu, record)
        if not report and self.needs(record) * 1e9 > self.look(gpu).free:
            report = out_of_memory(record)
        self.taken[worker] = 0 if report else self.needs(record)

        def end():
            del self.taken[worker]
            if report is Lost:
                return Lost(worker, "killed")
            return Reported(worker, replace(report or report_of(job, 0, 1), card=self.look(gpu, worker)))

        self.later(2 if report else self.seconds(record), end)

    def run(self, toy, monkeypatch, request=None, limit=4000, fixed=None, **keys):
        """Gives why it stopped, and how many trials have each status."""
        request = request or Request(fuse=1)
        design = Design.of(load_study(toy.study({"train": "all"} | (fixed or {}), **keys)), gpu=True)
        schedule, needs = Schedule(design, {}), replace(Needs.of(design), **vars(self).get("study", {}))
        cards = tuple(self.look(gpu) for gpu in range(len(self.cards)))
        allocation = allocate(request, [Node(64, cards=cards)], needs)
        self.sharing, self.most = workers_sharing(allocation.gpus), request.workers or math.inf
        self.given = [int(c.uuid) for c in (roomiest_first(allocation) if self.is_own_ray else cards)]
        rules = _worker_setup(design, allocation, Folder(toy.out)).rules
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: self.now)
            self.placement = Placement(request, allocation, needs)
            features = FeatureRequests()
            dispatcher = Dispatcher(schedule, rules, self.placement, features, id, self.notes.append)
            pool = Pool(self, dispatcher, None)
            while not schedule.is_over and self.now < limit:
                pool.resize()
                pool.hand_out()
                for worker in list(self.waiting):
                    self._place(worker)
                self.now += 1
                while self.due and self.due[0][0] <= self.now:
                    if (event := heapq.heappop(self.due)[2]()) and (records := pool.handle(event)):
                        self.records += records
                        dispatcher.finish(records)
            features.close()
        stopped = schedule.stopped if schedule.is_over else f"it hangs; awaits: {dispatcher.awaits!r}"
        return stopped, dict(Counter(record.status for record in self.records))


def test_a_healthy_box(toy, monkeypatch):
    box = Box([40, 40])
    assert box.run(toy, monkeypatch, seeds=40) == (None, {"ok": 40}) and box.started == 8


def test_a_doubt_on_one_node_and_one_on_the_others_gpu_do_not_block_each_other(toy, monkeypatch):
    def fault(gpu, record):
        if record.seed == box.jobs[0][1]:
            return failure(record, "KeyError: 'lr'")
        return [job[0] for job in box.jobs].count(gpu) == 1 and Lost

    box = Box([40, 40], fault, hosts="ab")
    assert box.run(toy, monkeypatch, seeds=20) == (None, {"ok": 19, "failed": 1})


def test_a_plain_error_of_a_trial_that_only_one_node_can_hold_is_recorded(toy, monkeypatch):
    def fault(gpu, record):
        return record.seed == 0 and (out_of_memory(record) if gpu == 0 else failure(record, "KeyError: 'lr'"))

    assert Box([24, 80], fault, hosts="ab").run(toy, monkeypatch, seeds=5) == (None, {"ok": 4, "failed": 1})


@pytest.mark.parametrize("seeds", [3, 4])
def test_a_small_study_leaves_a_broken_first_gpu(toy, monkeypatch, seeds):
    box = Box([40] * 4, lambda gpu, r: gpu == 0 and replace(failure(r, ILLEGAL), is_last=True))
    assert box.run(toy, monkeypatch, seeds=seeds) == (None, {"ok": seeds})


def test_one_worker_leaves_a_broken_first_gpu(toy, monkeypatch):
    box = Box([40] * 4, lambda gpu, r: gpu == 0 and replace(failure(r, ILLEGAL), is_last=True))
    assert box.run(toy, monkeypatch, Request(workers=1, fuse=1), seeds=20) == (None, {"ok": 20})


def test_a_broken_gpu_fails_no_trial_while_the_sound_one_is_full(toy, monkeypatch):
    box = Box(
        [40, 40],
        lambda gpu, r: gpu == 0 and replace(failure(r, ILLEGAL), is_last=True),
        others=lambda gpu, now: 39.8 * (gpu == 1 and now < 900),
    )
    assert box.run(toy, monkeypatch, seeds=88) == (None, {"ok": 88})


def test_one_worker_goes_to_the_large_gpu_once_that_is_free(toy, monkeypatch):
    box = Box([24, 80], needs=lambda record: 30, others=lambda gpu, now: 70 * (gpu == 1 and now < 100))
    assert box.run(toy, monkeypatch, Request(workers=1, fuse=1), seeds=3) == (None, {"ok": 3})


def test_a_trial_too_large_for_a_desktops_gpu_does_not_hold_the_study_up(toy, monkeypatch):
    box = Box([8.6], needs=lambda record: 50 * (record.seed == 0), others=lambda gpu, now: 1.1)
    assert box.run(toy, monkeypatch, seeds=6) == (None, {"ok": 5, "failed": 1})


def test_a_gpu_that_the_study_leaves_out_never_gets_a_job(toy, monkeypatch):
    box = Box([80, 16], hosts="ab", study={"half": "bf16"})
    box.cards[1] = replace(box.cards[1], capability=(7, 5))
    assert box.run(toy, monkeypatch, seeds=88) == (None, {"ok": 88})
    assert [job for job in box.jobs if job[0] == 1] == []


@pytest.mark.parametrize(("size", "needs"), [(80, 30), (24, 9)])
def test_trials_larger_than_their_estimate_are_not_taken_for_a_neighbour(toy, monkeypatch, size, needs):
    box = Box([size], needs=lambda record: needs)
    assert box.run(toy, monkeypatch, seeds=60) == (None, {"ok": 60})
    assert len(box.jobs) <= 75 and box.started <= 6


def test_memory_that_torch_does_not_count_is_no_neighbours(toy, monkeypatch):
    box = Box([8.6], context=1.5, others=lambda gpu, now: 0.45, needs=lambda record: 50 * (record.seed == 0))
    assert box.run(toy, monkeypatch, seeds=12) == (None, {"ok": 11, "failed": 1})


def test_a_trials_own_cuda_error_does_not_excuse_a_gpu_that_breaks_later(toy, monkeypatch):
    def fault(gpu, record):
        fails = record.seed == 0 or (gpu == 0 and box.now > 100)
        return fails and replace(failure(record, ILLEGAL), is_last=True)

    box = Box([40] * 4, fault)
    assert box.run(toy, monkeypatch, seeds=200) == (None, {"ok": 199, "failed": 1})
