"""The run's workers: how many to ask for, which are idle, and what each is doing."""

import time
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from search.running.dispatcher import Dispatcher
from search.running.hosts import Hosts
from search.store.records import Record
from search.vocabulary import Job, Place, Report
from search.workers.backend import Capacity, Host, Joined, Lost, Reported, Workers

IDLE_LIMIT = 60.0
"""Seconds after which a worker with nothing to do ends, so that its node can be given back."""

_MAX_FAILED_STARTS = 5


@dataclass
class _Worker:
    is_beside_gpus: bool
    place: Place | None = None
    """None until it has joined."""
    host: Host = field(default_factory=Host)
    is_parked: bool = False
    """Its node has no memory for its jobs. It stays, or Ray would fill its place and start no new node."""
    job: Job | None = None
    since: float = field(default_factory=time.monotonic)
    """When it last took a job, or ended one."""

    @property
    def is_active(self) -> bool:
        return self.place is not None and not self.is_parked


class Pool:
    """A worker gets a job only when it is free, so no job waits behind a slow worker or a booting node."""

    def __init__(self, workers: Workers, dispatcher: Dispatcher, wait: float) -> None:
        """The run stops once it has had no worker for `wait` seconds."""
        self.joined = 0
        """Like the other counts, it leaves out CPU workers beside GPUs, and parked ones."""
        self.asked_for = 0
        """With those that wait for a node."""
        self._workers = workers
        self._dispatcher = dispatcher
        self._wait = wait
        self._hosts = Hosts(dispatcher.schedule.pending, self._present, self._more_will_come)
        self._avoided: set[Host] = set()
        self._all: dict[int, _Worker] = {}
        self._idle: dict[int, Place] = {}
        self._numbers = count()
        self._expected = 0
        """Those that have joined, and those that have room and soon will."""
        self._last_joined = self._last_needed_all = time.monotonic()
        self._failed_starts = 0
        self._last_came = time.monotonic()
        self._most_hosts = 0
        """The most nodes that have had workers at once."""
        self._avoided_in_vain = 0
        """Nodes, since a trial last ended."""

    @property
    def has_idle(self) -> bool:
        return any(not self._all[number].is_beside_gpus for number in self._idle)

    def handle(self, event: Joined | Reported | Lost) -> list[Record]:
        """Gives the records to store."""
        worker = self._all.get(event.worker)
        if worker is None:  # It was ended, or word of its death came before its last report.
            return []
        job, seconds = worker.job, time.monotonic() - worker.since
        worker.job, worker.since = None, time.monotonic()
        if isinstance(event, Lost):
            self._end(event.worker)
            self._failed_starts += worker.place is None
            if self._failed_starts >= _MAX_FAILED_STARTS:
                self._dispatcher.schedule.stop(f"workers cannot start: {event.cause}")
            return [] if job is None else self._dispatcher.lose(job, seconds, event.cause)
        if isinstance(event, Joined):
            self._join(worker, event)
            return []
        assert job is not None and worker.place is not None
        self._idle[event.worker] = worker.place
        records = self._accept(job, event.report, worker.host)
        if records:
            self._avoided_in_vain = 0
        if event.report.is_last or worker.host in self._avoided:
            self._end(event.worker)
        for host in self._hosts.set_aside.keys() - self._avoided:
            self._avoid(host)
        return records

    def hand_out(self) -> None:
        """The worker that was busy last goes first: its caches are warm, and the others may then retire."""
        jobs: dict[int, Job | None] = {}
        without_work: set[Place] = set()
        waiting = self._hosts.waiting()
        for number, place in reversed(list(self._idle.items())):
            if place in without_work or self._all[number].host in waiting:
                continue
            if job := self._dispatcher.next_job(place, max(self._expected, self.joined)):
                del self._idle[number]
                jobs[number] = self._all[number].job = job
                self._all[number].since = time.monotonic()
            else:
                without_work.add(place)
        if jobs and not self._dispatcher.schedule.stopped:  # A signal may have come while they were made.
            self._workers.send(jobs)

    def resize(self) -> None:
        self._end_spare_workers()
        dispatcher, capacity = self._dispatcher, self._workers.capacity()
        if capacity.beyond and not capacity.fitting:
            dispatcher.request_test_features()  # So that the first wave of nodes counts the encoding too.
        main, spare, parked = self._count(is_beside_gpus=False)
        while self._needs_more_than(main, spare, capacity):
            self._add(is_beside_gpus=False)
            main, spare = main + 1, spare + 1
        self.asked_for = main - parked - self._withdraw_surplus(main, spare, capacity)
        self._expected = max(min(main, capacity.fitting) - parked, self.joined)
        # Only once the GPUs have their workers, or Ray might give those workers' cores away.
        if (
            capacity.beside_gpus
            and self.joined + parked >= capacity.fitting > 0
            and dispatcher.has_work_for_a_cpu(self.joined)
        ):
            beside, spare, _ = self._count(is_beside_gpus=True)
            for _ in range(min(capacity.beside_gpus - beside, dispatcher.placement.queue.heads - spare)):
                self._add(is_beside_gpus=True)
        for refusal in capacity.outlook.refusals:
            dispatcher.note(refusal)
        self._stop_if_none_will_join(capacity)

    def _join(self, worker: _Worker, event: Joined) -> None:
        if event.host in self._avoided:
            self._end(event.worker)
            return
        most = self._workers.capacity().most_on(event.host, worker.is_beside_gpus)
        alike = (event.host, event.place, True)
        worker.is_parked = sum((w.host, w.place, w.is_active) == alike for w in self._all.values()) >= most
        worker.place, worker.host = event.place, event.host
        self._failed_starts = 0
        self._last_came, self._most_hosts = time.monotonic(), max(self._most_hosts, len(self._present()))
        if not worker.is_parked:
            self._idle[event.worker] = event.place
            self.joined += not worker.is_beside_gpus

    def _accept(self, job: Job, report: Report, host: Host) -> list[Record]:
        if report.trouble:
            self._hosts.set_aside.setdefault(host, report.trouble)
        return self._dispatcher.accept(job, report, partial(self._hosts.believes, host=host))

    def _present(self) -> set[Host]:
        """The nodes that have a worker for any job."""
        return {each.host for each in self._all.values() if each.is_active and not each.is_beside_gpus}

    def _more_will_come(self) -> bool:
        """Whether workers are on their way to a node that has none yet."""
        capacity = self._workers.capacity()
        return (
            (capacity.outlook.starting > 0 or capacity.nodes > len(self._present() - self._avoided))
            and any(worker.place is None for worker in self._all.values())
            and time.monotonic() - self._last_came < self._wait
        )

    def _avoid(self, host: Host) -> None:
        """Its idle workers end now, and the others with their jobs. Then the cluster can give it back."""
        self._avoided.add(host)
        self._workers.avoid(host)
        reason = self._hosts.set_aside[host]
        capacity = self._workers.capacity()
        self._avoided_in_vain += 1
        # More have failed than the cluster ever had, so the cause is in none of them.
        is_hopeless = self._avoided_in_vain > self._most_hosts + 1
        has_others = self._present() - self._avoided or capacity.nodes or capacity.outlook.starting
        if is_hopeless or not (has_others or capacity.replaces_nodes):
            self._dispatcher.schedule.stop(reason)
            return
        self._dispatcher.note(f"the node {host.name} is set aside, and its trials go to others: {reason}")
        # Those that wait for a place were asked for with no word of this node.
        for number, worker in list(self._all.items()):
            if worker.place is None or (worker.host == host and worker.job is None):
                self._end(number)

    def _needs_more_than(self, main: int, spare: int, capacity: Capacity) -> bool:
        return (
            not main
            or (main < capacity.fitting and self._dispatcher.backlog > spare)
            or (main < capacity.fitting + capacity.beyond and self._dispatcher.has_more_full_jobs_than(spare))
        )

    def _withdraw_surplus(self, main: int, spare: int, capacity: Capacity) -> int:
        """A worker that waits makes the cluster start a node, even once no job is left for it."""
        waiting = [number for number, w in self._all.items() if w.place is None and not w.is_beside_gpus]
        surplus = 0
        while surplus < len(waiting) and not self._needs_more_than(
            main - surplus - 1, spare - surplus - 1, capacity
        ):
            surplus += 1
        if not surplus:
            self._last_needed_all = time.monotonic()
        if time.monotonic() - self._last_needed_all <= IDLE_LIMIT:
            return 0
        for number in waiting[len(waiting) - surplus :]:
            self._end(number)
        return surplus

    def _stop_if_none_will_join(self, capacity: Capacity) -> None:
        schedule, outlook = self._dispatcher.schedule, capacity.outlook
        causes = [*outlook.refusals, *dict.fromkeys(self._hosts.set_aside.values())]
        if self.joined:
            self._last_joined = time.monotonic()
        elif outlook.is_hopeless and not (self._most_hosts or capacity.fitting):
            schedule.stop("; ".join(causes))
        elif time.monotonic() - self._last_joined > self._wait:
            lacking = (
                f"{self._workers.describe()}, and a trial needs {self._dispatcher.rules.gpus:g} GPU "
                "and a free CPU"
            )
            schedule.stop(
                f"no worker joined within {self._wait:g} s (--wait): {'; '.join(causes) or lacking}"
            )

    def _count(self, is_beside_gpus: bool) -> tuple[int, int, int]:
        """The workers of this kind, joined or not; those of them that could take a job; the parked ones."""
        workers = [worker for worker in self._all.values() if worker.is_beside_gpus == is_beside_gpus]
        parked = sum(worker.is_parked for worker in workers)
        return len(workers), sum(worker.job is None for worker in workers) - parked, parked

    def _add(self, is_beside_gpus: bool) -> None:
        number = next(self._numbers)
        self._all[number] = _Worker(is_beside_gpus)
        self._workers.add(number, is_beside_gpus)

    def _end(self, number: int) -> None:
        worker = self._all.pop(number)
        self._idle.pop(number, None)
        self.joined -= worker.is_active and not worker.is_beside_gpus
        self._workers.send({number: None})

    def _end_spare_workers(self) -> None:
        for number in list(self._idle):
            worker = self._all[number]
            if time.monotonic() - worker.since <= IDLE_LIMIT:
                continue
            if worker.is_beside_gpus:
                is_spare = not self._dispatcher.has_work_for_a_cpu(self._expected)
            else:
                is_spare = self.joined > 1 and not self._dispatcher.backlog
            if is_spare:
                self._end(number)
        present = self._present()
        for number in [n for n, each in self._all.items() if each.is_parked and each.host not in present]:
            self._end(number)
