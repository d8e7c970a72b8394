"""Offers a run's ended trials to its callbacks, and decides how long the run waits for them at its end."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from search.comparison.wording import counted
from search.store.late_scores import LateScores
from search.store.manifest import Manifest, Slot
from search.store.output import Output
from search.store.records import Record
from search.tracking.causes import cause_of
from search.tracking.delivery import Delivery
from search.tracking.describing import StoredTrial, described, read_stored
from search.tracking.record import TrialRecord
from search.vocabulary import EndedTrial
from search.workers.limits import on_interrupt, raise_interrupt

PATIENCE = 60.0
"""Seconds that a finished run waits for a callback which gets no trial logged, or for a tracker in all."""
GRACE = 3.0
"""Seconds that an interrupted run waits in all."""

_FIRST_LINE_SECONDS = 2.0
_LINE_SECONDS = 30.0


class Feed:
    def __init__(
        self,
        callbacks: Mapping[str, Callable[[TrialRecord], object]],
        output: Output,
        manifest: Manifest,
        late: LateScores,
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self.errors: dict[str, str] = {}
        """For each callback that has missed trials, why."""
        self._output, self._manifest, self._late = output, manifest, late
        self._say, self._warn = say, warn
        self._offered: set[str] = set()
        self._deliveries = [Delivery(name, each, self._describe, warn) for name, each in callbacks.items()]

    def catch_up(self, slots: Iterable[Slot], ended: Mapping[str, EndedTrial]) -> None:
        """Start the callbacks, and offer the trackers the trials of these slots that earlier runs ended."""
        for delivery in self._deliveries:
            delivery.start()
        trackers = [each for each in self._deliveries if each.tracker and not each.is_off]
        earlier: dict[str, Slot] = {}
        for slot in slots if trackers else ():
            if slot.trial_id in ended and slot.trial_id not in self._offered:
                earlier.setdefault(slot.trial_id, slot)
        if not earlier:
            return
        self._offered.update(earlier)
        try:
            trials = read_stored(self._output.folder, self._manifest, earlier, ended, self._late)
        except OSError as error:
            self.errors |= {each.name: cause_of(error) for each in trackers}
            self._warn(f"note: the earlier trials cannot be read, and are not logged: {error}")
            return
        for trial in trials:
            for delivery in trackers:
                delivery.offer(trial)

    def add(self, record: Record, slot: Slot, ended: EndedTrial) -> None:
        """This trial has just been stored."""
        self._offered.add(record.trial_id)
        for delivery in self._deliveries:
            delivery.offer(StoredTrial(record, slot, ended))

    def finish(self, hurry: bool, only_logs: bool) -> None:
        """Wait for the callbacks, and say what became of each.

        A tracker can catch up later, so only a run that does nothing else waits as long as it gets on.
        """
        for delivery in self._deliveries:
            delivery.end()
        given_up: dict[Delivery, str] = {}
        with suppress(KeyboardInterrupt, SystemExit), on_interrupt(raise_interrupt):
            self._wait(hurry, only_logs, given_up)
        for delivery in self._deliveries:
            was_cut = not delivery.has_ended()
            delivery.abandon()
            cause = given_up.get(delivery, "the run was stopped")
            self._conclude(delivery, delivery.error or (cause if was_cut and delivery.missed else None))

    def warn_of_others(self, slots: Iterable[Slot]) -> None:
        """A tracker keeps the trials that an edit of the study has replaced. `slots` are all of today's."""
        current = {slot.trial_id for slot in slots}
        for delivery in self._deliveries:
            if others := {key.partition("-")[0] for key in delivery.held} - current:
                self._warn(
                    f"note: {delivery.name} also holds {counted(len(others), 'trial')} that the study does "
                    "not have now, as after an edit. Its averages by cell include those; the tables do not"
                )

    def close(self) -> None:
        for delivery in self._deliveries:
            delivery.abandon()

    def _describe(self, trial: StoredTrial) -> TrialRecord:
        self._output.check()  # Trackers write there too, and would make a renamed folder anew.
        return described(trial, self._manifest)

    def _wait(self, hurry: bool, only_logs: bool, given_up: dict[Delivery, str]) -> None:
        start = time.monotonic()
        next_line = start + _FIRST_LINE_SECONDS
        while busy := [each for each in self._deliveries if not each.has_ended() and each not in given_up]:
            now = time.monotonic()
            if hurry and now - start > GRACE:
                return
            for each in busy:
                if now - max(start, each.last_success) > PATIENCE:
                    given_up[each] = f"it logged nothing for {PATIENCE:g} s"
                elif each.tracker and not only_logs and now - start > PATIENCE:
                    given_up[each] = f"the run waits {PATIENCE:g} s for a tracker"
            if now >= next_line and not hurry:
                left = ", ".join(f"{each.name} (up to {counted(each.waiting, 'trial')})" for each in busy)
                self._say(f"The results are stored. Still logging to {left}; Ctrl-C stops that.")
                next_line = now + _LINE_SECONDS
            busy[0].has_ended(within=0.1)

    def _conclude(self, delivery: Delivery, cause: str | None) -> None:
        name = delivery.name
        if delivery.where and (delivery.delivered or not cause):
            self._say(f"{name}: logged {counted(delivery.delivered, 'new trial')} to {delivery.where}")
        if cause is None:
            return
        self.errors[name] = cause
        missed = counted(delivery.missed, "trial")
        why = "see the note above" if delivery.error else cause
        if delivery.tracker is None:
            self._warn(f"note: {name} missed {missed}: {why}")
        else:
            lacks = "logged nothing" if delivery.is_off else f"lacks up to {missed}"
            self._warn(f"note: {name} {lacks}: {why}. The next run with it logs what is missing")
