"""Whose fault a failure is: its trial's, its GPU's or its node's. And what follows for the run.

A broken GPU or node fails trials far quicker than a sound one runs them, so it could drain the queue.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from search.running.dispatcher import Dispatcher
from search.running.roster import PoolMember, Roster
from search.store.records import Record
from search.vocabulary import Place, may_be_a_gpus
from search.workers.backend import Host, JobReport, Train, Workers

GPU_PAUSE = 60.0
NODE_PAUSE = 300.0
"""Long enough for a cloud to have taken the node back."""

Site = TypeVar("Site")

_STRIKES = 2
"""Trials in a row that must fail on a site and pass on another. One could be chance."""
_MOST_TRIES = 3
"""On one site, for a trial that no other will take."""


@dataclass(frozen=True)
class _Terms:
    pause: float
    """Seconds until a site is tried again. They double each time that it fails again."""
    tries_alone: int = 1
    """After so many a failure is believed, where there is no other site."""
    sites: int = 0
    """How many are known to exist, with or without workers."""
    remembers: bool = True
    """An error that was once a trial's own is believed from then on. CUDA's are too alike for that."""


class _Suspects(Generic[Site]):
    """Which nodes, or which GPUs, are to blame, and so get no jobs for a while."""

    def __init__(
        self,
        pending: Container[str],
        present: Callable[[], set[Site]],
        more_will_come: Callable[[], bool],
        terms: _Terms,
    ) -> None:
        """`pending` holds the ids of the trials that have yet to end. `present` gives sites with workers."""
        self.aside: dict[Site, str] = {}
        """With the reason."""
        self.times_aside: Counter[Site] = Counter()
        """Since a trial last passed there."""
        self._pending = pending
        self._present = present
        self._more_will_come = more_will_come
        self._terms = terms
        self._until: dict[Site, float] = {}
        self._proven: set[tuple[Site, str]] = set()
        """A trial of this method has passed on this site, and none has been in doubt there since."""
        self._own_faults: set[tuple[str, str]] = set()
        """Methods, and kinds of error of theirs that turned out to be no site's."""
        self._doubted: dict[str, dict[Site, str]] = {}
        """For each trial that runs again to be sure: where it failed, and how."""
        self._tries: Counter[tuple[str, Site]] = Counter()
        self._strikes: Counter[Site] = Counter()

    def set_aside(self, site: Site, reason: str) -> None:
        if site not in self.aside:
            self.aside[site] = reason
            self._until[site] = time.monotonic() + self._terms.pause * 2 ** self.times_aside[site]
            self.times_aside[site] += 1

    def try_again(self) -> None:
        self.aside = {site: why for site, why in self.aside.items() if time.monotonic() < self._until[site]}

    def waiting(self) -> set[Site]:
        """Those with a failure in doubt get no job meanwhile. If that is all of them, those of the latest."""
        doubts = [set(sites) for trial, sites in self._doubted.items() if trial in self._pending]
        if not doubts:
            return set()
        doubted = set().union(*doubts)
        for sites in (doubted, doubts[-1]):
            if self._others_than(sites):
                return sites
        return doubted if self._more_will_come() else set()

    def passed(self, trial_id: str, method: str, site: Site) -> None:
        self._proven.add((site, method))
        self._strikes[site] = self.times_aside[site] = 0
        self._blame(self._doubted.pop(trial_id, {}), site)

    def doubt(self, trial_id: str, site: Site, error: str) -> None:
        self._doubted[trial_id] = self._doubted.pop(trial_id, {}) | {site: error}

    def believes(self, record: Record, method: str, site: Site) -> bool:
        """False for a failure that may be the site's: its trial must then run again, on another."""
        error, earlier = record.error or "", self._doubted.get(record.trial_id, {})
        fault = method, _kind(error)
        self._tries[record.trial_id, site] += 1
        tries = self._tries[record.trial_id, site]
        # A trial that timed out has no traceback.
        if not record.traceback or error.startswith(FloatingPointError.__name__) or fault in self._own_faults:
            return True
        has_others = self._others_than({site, *earlier})
        if any(_kind(words) == fault[1] for where, words in earlier.items() if where != site):
            if (site, method) in self._proven or not has_others:
                if self._terms.remembers:
                    self._own_faults.add(fault)
                return True
        elif tries >= (_MOST_TRIES if has_others or self._more_will_come() else self._terms.tries_alone):
            if (site, method) in self._proven or self._terms.sites <= len({site, *earlier, *self.aside}):
                return True
            self.set_aside(site, error.splitlines()[0])  # So that a worker is started on another.
        self._proven.discard((site, method))
        self.doubt(record.trial_id, site, error)
        return False

    def settle(self, trial_id: str) -> None:
        """Its failure has been believed."""
        self._doubted.pop(trial_id, None)

    def _others_than(self, sites: set[Site]) -> set[Site]:
        return self._present() - self.aside.keys() - sites

    def _blame(self, failures: Mapping[Site, str], passed_on: Site) -> None:
        for site, error in failures.items():
            self._strikes[site] += site != passed_on
            if self._strikes[site] >= _STRIKES:
                self.set_aside(site, f"trials fail there that pass elsewhere: {error.splitlines()[0]}")


def _kind(error: str) -> str:
    """Its type alone would not do: CUDA's faults and a method's mistakes are both a RuntimeError."""
    return re.sub(r"\d+", "", error)[:60]


class Health:
    def __init__(self, workers: Workers, dispatcher: Dispatcher, roster: Roster, wait: float) -> None:
        """A failure waits at most `wait` seconds for another node to try it on."""
        pending, cards = dispatcher.schedule.pending, dispatcher.placement.allocation.cards
        self._sound = sum(not card.fault for card in cards)
        self._left_out = {card.uuid for card in cards if card.uuid and card.fault}
        self.nodes = _Suspects(pending, roster.hosts, self._more_nodes_will_come, _Terms(NODE_PAUSE))
        # After an error that spoils its process, a new one finds out whether the GPU itself has broken.
        terms = _Terms(GPU_PAUSE, 1 if workers.in_driver else 2, self._sound, remembers=False)
        self.gpus = _Suspects(pending, roster.gpus, self.more_gpus_will_come, terms)
        self.most_hosts = 0
        """The most nodes that have had workers at once."""
        self._workers, self._dispatcher, self._roster = workers, dispatcher, roster
        self._wait = wait
        self._last_came = time.monotonic()
        self._avoided: set[Host] = set()
        self._in_vain: set[Host] = set()
        """The nodes that were set aside since a trial last ended."""

    def allows(self, host: Host, place: Place) -> bool:
        return not (host in self.nodes.aside or place in self.gpus.aside or self.leaves_out(place))

    def leaves_out(self, place: Place) -> bool:
        """For the whole run, which has said so at its start. Only a Ray that exists puts workers there."""
        return place.card.uuid in self._left_out

    def gpus_in_use(self) -> set[Place]:
        """Those that have a worker, parked or not."""
        return {gpu for gpu in self._roster.gpus(only_active=False) if not self.leaves_out(gpu)}

    def joined(self) -> None:
        self._last_came, self.most_hosts = time.monotonic(), max(self.most_hosts, len(self._roster.hosts()))

    def reported(self, member: PoolMember, report: JobReport, was_squeezed: bool) -> None:
        """A GPU that others have filled is not broken. It has no room, and is watched until it has."""
        assert member.place
        if report.trouble:
            self.nodes.set_aside(member.host, report.trouble)
        if report.gpu_trouble and not (was_squeezed and report.ran_short):
            self.gpus.set_aside(member.place, report.gpu_trouble)

    def lost(self, member: PoolMember, cause: str) -> None:
        """A GPU that kills its workers must not be given the same trial again and again."""
        if member.place and member.place.gpu and isinstance(member.job, Train):
            [first, *others] = (inputs for group in member.job.groups for inputs in group)
            if not others:
                self.gpus.doubt(first.record.trial_id, member.place, f"its worker died: {cause}")

    def believes(self, member: PoolMember, record: Record, method: str) -> bool:
        assert member.place
        if record.status != "failed":
            self.nodes.passed(record.trial_id, method, member.host)
            if member.place.gpu:  # That it passes on a CPU says nothing of a GPU.
                self.gpus.passed(record.trial_id, method, member.place)
        elif not (
            self.gpus.believes(record, method, member.place)
            if member.place.gpu and may_be_a_gpus(record.error)
            else self.nodes.believes(record, method, member.host)
        ):
            return False
        self.nodes.settle(record.trial_id)
        self.gpus.settle(record.trial_id)
        self._in_vain.clear()
        return True

    def review(self) -> bool:
        """Act on what was set aside, or is due to be tried again. Gives whether a node is newly avoided."""
        self.nodes.try_again()
        self.gpus.try_again()
        self._dispatcher.placement.gpus.broken = {
            gpu for gpu, times in self.gpus.times_aside.items() if times
        }
        for place, reason in self.gpus.aside.items():
            self._dispatcher.note(f"{place.card.name} is set aside, and tried again later: {reason}")
        if self.gpus.aside and self._workers.capacity().replaces_nodes:
            self._give_up_nodes_without_gpus()
        new = self.nodes.aside.keys() - self._avoided
        if self._avoided != self.nodes.aside.keys():
            self._avoided = set(self.nodes.aside)
            self._workers.avoid(self._avoided)
        for host in new:
            self._go_on_without(host)
        return bool(new)

    def causes(self) -> list[str]:
        of_gpus = (f"{place.card.name}: {reason}" for place, reason in self.gpus.aside.items())
        return [*dict.fromkeys(self.nodes.aside.values()), *of_gpus]

    def has_only_broken_gpus(self) -> bool:
        """Each has failed its second chance too, and no worker is on its way to another."""
        gpus = self.gpus_in_use()
        is_broken = all(gpu in self.gpus.aside and self.gpus.times_aside[gpu] > 1 for gpu in gpus)
        return bool(gpus) and is_broken and not self._roster.starting()

    def more_gpus_will_come(self) -> bool:
        has_more = self._sound > len(self.gpus_in_use())
        return (has_more and self._awaits_workers()) or self._more_nodes_will_come()

    def _give_up_nodes_without_gpus(self) -> None:
        aside: dict[Host, set[Place]] = {}
        for member in self._roster:
            if member.place in self.gpus.aside:
                aside.setdefault(member.host, set()).add(member.place)
                if len(aside[member.host]) >= member.host.gpus:
                    self.nodes.set_aside(member.host, self.gpus.aside[member.place])

    def _go_on_without(self, host: Host) -> None:
        reason, capacity = self.nodes.aside[host], self._workers.capacity()
        self._in_vain.add(host)
        # More have failed than the cluster ever had, so the cause is in none of them.
        is_hopeless = len(self._in_vain) > self.most_hosts + 1
        has_others = self._roster.hosts() - self._avoided or capacity.nodes or capacity.outlook.starting
        if is_hopeless or not (has_others or capacity.replaces_nodes):
            self._dispatcher.schedule.stop(reason)
        else:
            self._dispatcher.note(f"the node {host.name} is set aside, and its trials go to others: {reason}")

    def _more_nodes_will_come(self) -> bool:
        """Whether workers are on their way to a node that has none yet."""
        capacity, present = self._workers.capacity(), self._roster.hosts() - self._avoided
        return (capacity.outlook.starting > 0 or capacity.nodes > len(present)) and self._awaits_workers()

    def _awaits_workers(self) -> bool:
        return bool(self._roster.starting()) and time.monotonic() - self._last_came < self._wait
