"""Whose fault a failure is: its trial's, its GPU's or its node's. And what follows for the run."""

import time

from search.running.dispatcher import Dispatcher
from search.running.roster import Member, Roster
from search.running.suspects import Suspects, Terms
from search.store.records import Record
from search.vocabulary import Place, Report, Train, may_be_a_gpus
from search.workers.backend import Host, Workers

GPU_PAUSE = 60.0
NODE_PAUSE = 300.0
"""Long enough for a cloud to have taken the node back."""


class Health:
    def __init__(self, workers: Workers, dispatcher: Dispatcher, roster: Roster, wait: float) -> None:
        """A failure waits at most `wait` seconds for another node to try it on."""
        pending, cards = dispatcher.schedule.pending, dispatcher.placement.allocation.cards
        self._sound = sum(not card.fault for card in cards)
        self._left_out = {card.uuid for card in cards if card.uuid and card.fault}
        self.nodes = Suspects(pending, roster.hosts, self._more_nodes_will_come, Terms(NODE_PAUSE))
        # After an error that spoils its process, a new one finds out whether the GPU itself has broken.
        terms = Terms(GPU_PAUSE, 1 if workers.in_driver else 2, self._sound, remembers=False)
        self.gpus = Suspects(pending, roster.gpus, self.more_gpus_will_come, terms)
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

    def reported(self, member: Member, report: Report, was_squeezed: bool) -> None:
        """A GPU that others have filled is not broken. It has no room, and is watched until it has."""
        assert member.place
        if report.trouble:
            self.nodes.set_aside(member.host, report.trouble)
        if report.gpu_trouble and not (was_squeezed and report.ran_short):
            self.gpus.set_aside(member.place, report.gpu_trouble)

    def lost(self, member: Member, cause: str) -> None:
        """A GPU that kills its workers must not be given the same trial again and again."""
        if member.place and member.place.gpu and isinstance(member.job, Train):
            [first, *others] = (inputs for group in member.job.groups for inputs in group)
            if not others:
                self.gpus.doubt(first.record.trial_id, member.place, f"its worker died: {cause}")

    def believes(self, member: Member, record: Record, method: str) -> bool:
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
