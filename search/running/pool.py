"""The run's workers: how many to ask for, which may work, and which get the next jobs."""

import math
import time
from functools import partial

from search.running.dispatcher import Dispatcher
from search.running.health import Health
from search.running.roster import PoolMember, Roster
from search.store.records import Record
from search.vocabulary import Card, Place
from search.workers.backend import Capacity, Host, Job, JobReport, Joined, Lost, Reported, Seen, Workers

IDLE_LIMIT = 60.0
"""Seconds after which a worker with nothing to do ends, so that its node can be given back."""
DEFAULT_WAIT = 600.0

_MAX_FAILED_STARTS = 5


class Pool:
    """A worker gets a job only when it is free, so no job waits behind a slow worker or a booting node."""

    def __init__(self, workers: Workers, dispatcher: Dispatcher, wait: float | None) -> None:
        """The run stops once it has had no worker for `wait` seconds. None waits for ever for room."""
        self.joined = 0
        """Like the other counts, it leaves out CPU workers beside GPUs, and parked ones."""
        self.asked_for = 0
        """With those that wait for a node."""
        self._workers = workers
        self._dispatcher = dispatcher
        self._gpus = dispatcher.placement.gpus
        self._wait, self._wait_for_room = wait or DEFAULT_WAIT, wait or math.inf
        self._roster = Roster()
        self._health = Health(workers, dispatcher, self._roster, self._wait)
        self._idle: dict[int, PoolMember] = {}
        self._expected = 0
        """Those that have joined, and those that have room and soon will."""
        self._last_able = self._last_needed_all = self._last_had_room = time.monotonic()
        self._failed_starts = 0

    @property
    def has_idle(self) -> bool:
        return any(not member.is_beside_gpus for member in self._idle.values())

    def handle(self, event: Joined | Seen | Reported | Lost) -> list[Record]:
        """Gives the records to store."""
        member = self._roster.by_number.get(event.worker)
        if member is None:  # It was ended, or word of its death came before its last report.
            return []
        if isinstance(event, Joined):
            self._join(member, event)
        elif isinstance(event, Seen):
            if member.job is None:
                self._see(member, event.card)
        elif isinstance(event, Lost):
            return self._lose(member, event.cause)
        else:
            return self._accept(member, event.report)
        return []

    def hand_out(self) -> None:
        """The worker that was busy last goes first: its caches are warm, and the others may then retire."""
        nodes, gpus = self._health.nodes.waiting(), self._health.gpus.waiting()
        jobs = self._jobs(nodes, gpus) if self._idle else {}
        is_stuck = (nodes or gpus) and not any(member.job for member in self._roster)
        if is_stuck and not self._health.more_gpus_will_come():
            jobs = self._jobs(set(), set())  # No other will take the trials in doubt.
        if jobs and not self._dispatcher.schedule.stopped:  # A signal may have come while they were made.
            self._workers.send(jobs)

    def resize(self) -> None:
        self._review()
        self._end_spare_workers()
        dispatcher, capacity = self._dispatcher, self._workers.capacity()
        if capacity.beyond and not capacity.fitting:
            dispatcher.request_test_features()  # So that the first wave of nodes counts the encoding too.
        main, spare, parked = self._count(is_beside_gpus=False)
        while self._needs_more_than(main, spare, capacity) and main - parked < capacity.most_working:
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
        self._wait_or_stop(capacity)

    def _jobs(self, nodes: set[Host], gpus: set[Place]) -> dict[int, Job | None]:
        """For the idle workers that are on none of these."""
        jobs: dict[int, Job | None] = {}
        without_work = set(gpus)
        if self._dispatcher.rules.gpus:
            self._gpus.working = self._roster.gpus() - gpus
        for member in reversed(list(self._idle.values())):
            assert member.place
            if member.place in without_work or member.host in nodes:
                continue
            if job := self._dispatcher.next_job(member.place, max(self._expected, self.joined)):
                del self._idle[member.number]
                jobs[member.number] = member.job = job
                member.since, member.has_worked = time.monotonic(), True
            else:
                without_work.add(member.place)
        return jobs

    def _join(self, member: PoolMember, event: Joined) -> None:
        member.place, member.host, member.since = event.place, event.host, time.monotonic()
        self._failed_starts = 0
        self._see(member, event.place.card)
        self._review()
        self._health.joined()

    def _see(self, member: PoolMember, card: Card | None, ran_short: bool = False) -> bool:
        """Gives whether other programs may have taken memory that was ours."""
        if not (card and member.place and member.place.gpu) or self._health.leaves_out(member.place):
            return False
        if card.fault:
            self._health.gpus.set_aside(member.place, card.fault)
        return self._gpus.observe(member.place, member.number, card, ran_short)

    def _accept(self, member: PoolMember, report: JobReport) -> list[Record]:
        job, member.job, member.since = member.job, None, time.monotonic()
        assert job is not None and member.place
        self._idle[member.number] = member
        self._dispatcher.release(job)
        if report.was_refused:
            self._gpus.refuse(member.place)
        else:
            self._last_had_room = member.since
        was_squeezed = self._see(member, report.card, report.ran_short)
        self._health.reported(member, report, was_squeezed)
        records = self._dispatcher.accept(job, report, partial(self._health.believes, member), was_squeezed)
        if report.is_last or report.was_refused:
            self._end(member)
        if member.place.gpu or self._health.nodes.aside:
            self._review()
        return records

    def _lose(self, member: PoolMember, cause: str) -> list[Record]:
        self._health.lost(member, cause)
        self._end(member, was_lost=True)
        self._failed_starts += member.place is None
        if self._failed_starts >= _MAX_FAILED_STARTS:
            self._dispatcher.schedule.stop(f"workers cannot start: {cause}")
        return self._dispatcher.lose(member.job, time.monotonic() - member.since, cause) if member.job else []

    def _review(self) -> None:
        """Lets as many work on each GPU, or else on each node, as it has room for now."""
        avoids_more = self._health.review()
        capacity = self._workers.capacity()
        alike: dict[tuple[Host, Place, bool], list[PoolMember]] = {}
        for member in self._roster:
            # Those that wait for a place were asked for with no word of the node that is now avoided.
            if member.job is None and (
                member.host in self._health.nodes.aside if member.place else avoids_more
            ):
                self._end(member)
            elif member.place:
                alike.setdefault((member.host, member.place, member.is_beside_gpus), []).append(member)
        for (host, place, is_beside_gpus), members in alike.items():
            most = capacity.most_on(host, is_beside_gpus) if self._health.allows(host, place) else 0
            if most and place.gpu:
                # Where the user allows few workers, one that can take no trial makes way.
                makes_way = capacity.most_working < math.inf and self._dispatcher.placement.lacks_room(place)
                most = 0 if makes_way else min(most, self._gpus.workers(place))
            members.sort(key=lambda member: (not member.job, not member.has_worked, not member.is_active))
            for position, member in enumerate(members):
                if position >= most and member.job is None:
                    self._rest(member)
                elif member.is_parked and (is_beside_gpus or self.joined < capacity.most_working):
                    self._set_active(member, True)

    def _rest(self, member: PoolMember) -> None:
        """Only a process that ends gives all its memory back."""
        if member.has_worked:
            self._end(member)
        else:
            self._set_active(member, False)

    def _set_active(self, member: PoolMember, is_active: bool) -> None:
        self.joined += (is_active - member.is_active) * (not member.is_beside_gpus)
        member.is_active = is_active
        self._idle.pop(member.number, None)
        if is_active:
            self._idle[member.number] = member

    def _needs_more_than(self, main: int, spare: int, capacity: Capacity) -> bool:
        return (
            not main
            or (main < capacity.fitting and self._dispatcher.backlog > spare)
            or (main < capacity.fitting + capacity.beyond and self._dispatcher.has_more_full_jobs_than(spare))
        )

    def _withdraw_surplus(self, main: int, spare: int, capacity: Capacity) -> int:
        """A worker that waits makes the cluster start a node, even once no job is left for it."""
        waiting, surplus = self._roster.starting(), 0
        while surplus < len(waiting) and not self._needs_more_than(
            main - surplus - 1, spare - surplus - 1, capacity
        ):
            surplus += 1
        if not surplus:
            self._last_needed_all = time.monotonic()
        if time.monotonic() - self._last_needed_all <= IDLE_LIMIT:
            return 0
        for member in waiting[len(waiting) - surplus :]:
            self._end(member)
        return surplus

    def _wait_or_stop(self, capacity: Capacity) -> None:
        dispatcher, outlook, now = self._dispatcher, capacity.outlook, time.monotonic()
        self._wait_for_gpus()
        causes = [*outlook.refusals, *self._health.causes()]
        if dispatcher.awaits:
            self._last_able = now
            if now - self._last_had_room > self._wait_for_room:
                dispatcher.schedule.stop(
                    f"no GPU had room within {self._wait:g} s (--wait): {dispatcher.awaits}"
                )
        elif self.joined:
            self._last_able = now
        elif self._health.has_only_broken_gpus() or (
            outlook.is_hopeless and not (self._health.most_hosts or capacity.fitting)
        ):
            dispatcher.schedule.stop("; ".join(causes))
        elif now - self._last_able > self._wait:
            lacking = (
                f"{self._workers.describe()}, and a trial needs {dispatcher.rules.gpus:g} GPU and a free CPU"
            )
            dispatcher.schedule.stop(
                f"no worker joined within {self._wait:g} s (--wait): {'; '.join(causes) or lacking}"
            )

    def _wait_for_gpus(self) -> None:
        """While none has room for any trial, the run says so, and gives back what it holds of them."""
        dispatcher, members = self._dispatcher, self._roster.of_kind(is_beside_gpus=False)
        gpus = self._health.gpus_in_use() - self._health.gpus.aside.keys()
        if (
            not gpus
            or any(each.job for each in members)
            or not all(map(dispatcher.placement.lacks_room, gpus))
        ):
            dispatcher.awaits = ""
            return
        was_waiting, dispatcher.awaits = dispatcher.awaits, dispatcher.placement.lack_of_room(gpus)
        if not was_waiting:
            dispatcher.note(f"waiting for room on a GPU: {dispatcher.awaits}")
        for member in members:
            if member.has_worked:
                self._end(member)

    def _count(self, is_beside_gpus: bool) -> tuple[int, int, int]:
        """The workers of this kind, joined or not; those of them that could take a job; the parked ones."""
        members = self._roster.of_kind(is_beside_gpus)
        gpus = {each.place for each in members if each.is_idle and each.place and each.place.gpu}
        cramped = set(filter(self._dispatcher.placement.lacks_room, gpus))
        spare = sum(each.place is None or (each.is_idle and each.place not in cramped) for each in members)
        return len(members), spare, sum(each.is_parked for each in members)

    def _add(self, is_beside_gpus: bool) -> None:
        self._workers.add(self._roster.add(is_beside_gpus), is_beside_gpus)

    def _end(self, member: PoolMember, was_lost: bool = False) -> None:
        self._set_active(member, False)
        del self._roster.by_number[member.number]
        if member.place:
            self._gpus.leave(member.place, member.number, was_lost)
        self._workers.send({member.number: None})

    def _end_spare_workers(self) -> None:
        for member in list(self._idle.values()):
            if time.monotonic() - member.since <= IDLE_LIMIT:
                continue
            if member.is_beside_gpus:
                is_spare = not self._dispatcher.has_work_for_a_cpu(self._expected)
            else:
                is_spare = self.joined > 1 and not self._dispatcher.backlog
            if is_spare:
                self._end(member)
        if self.joined and not self._dispatcher.backlog:
            working = self._roster.hosts()
            for member in self._roster:
                if member.is_parked and member.host not in working:
                    self._end(member)
