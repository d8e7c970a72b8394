"""Offers a run's ended trials to its callbacks, and decides how long the run waits for them at its end.

Each callback is called on a thread of its own, so that whatever it does, the run goes on.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from queue import SimpleQueue

from search.comparison.wording import counted
from search.store.manifest import Manifest, Slot
from search.store.output import Output
from search.store.records import Record
from search.store.rescoring import Rescorer
from search.tracking.describing import StoredTrial, described, read_stored
from search.tracking.record import STAGES, Tracker, TrialRecord, cause_of
from search.vocabulary import EndedTrial
from search.workers.signals import on_interrupt, raise_interrupt

PATIENCE = 60.0
"""Seconds that a finished run waits for a callback which gets no trial logged, or for a tracker in all."""
GRACE = 3.0
"""Seconds that an interrupted run waits in all."""

_FIRST_LINE_SECONDS = 2.0
_LINE_SECONDS = 30.0


class _Delivery:
    def __init__(
        self,
        name: str,
        callback: Callable[[TrialRecord], object],
        describe: Callable[[StoredTrial], TrialRecord],
        warn: Callable[[str], None],
    ) -> None:
        self.name = name
        self.tracker = callback if isinstance(callback, Tracker) else None
        self.delivered = 0
        self.error: str | None = None
        """The first thing that went wrong."""
        self.is_off = False
        """A tracker that cannot say what it holds is given nothing, or it might log a trial twice."""
        self.where = ""
        self.held: set[str] = set()
        """The keys that the tracker held before this run."""
        self.last_success = 0.0
        """On the monotonic clock."""
        self._callback, self._describe, self._warn = callback, describe, warn
        self._stages: Collection[str] = STAGES
        self._offered: list[tuple[str, str]] = []
        self._failed = 0
        self._is_abandoned = False
        self._queue: SimpleQueue[StoredTrial | None] = SimpleQueue()
        self._ended = threading.Event()
        # A daemon, since a callback that hangs cannot be stopped, and must not keep Python from exiting.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def missed(self) -> int:
        return sum(self._wants(*each) for each in self._offered) - self.delivered

    @property
    def waiting(self) -> int:
        return self.missed - self._failed

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def offer(self, trial: StoredTrial) -> None:
        self._offered.append((trial.key, trial.slot.stage))
        if not self.is_off:
            self._queue.put(trial)

    def end(self) -> None:
        """Nothing more will be offered."""
        self._queue.put(None)

    def has_ended(self, within: float = 0.0) -> bool:
        # Not `join`: after a signal has interrupted that, Python 3.11 takes the thread for ended.
        return self._thread.ident is None or self._ended.wait(within)

    def abandon(self) -> None:
        """No further call starts."""
        self._is_abandoned = True
        self.end()

    def _wants(self, key: str, stage: str) -> bool:
        return stage in self._stages and key not in self.held

    def _run(self) -> None:
        try:
            self._deliver()
        finally:
            self._ended.set()

    def _deliver(self) -> None:
        try:
            if self.tracker:
                self.held, self._stages = set(self.tracker.logged()), self.tracker.stages()
                self.where = self.tracker.where()
        except BaseException as error:
            self.is_off = True
            self._fail("is off for this run", error)
            return
        self.last_success = time.monotonic()
        while (trial := self._queue.get()) and not self._is_abandoned:
            if not self._wants(trial.key, trial.slot.stage):
                continue
            try:
                self._callback(self._describe(trial))
            except BaseException as error:
                self._failed += 1
                self._fail(f"failed on trial {trial.record.trial_id}", error)
            else:
                self.delivered += 1
                self.last_success = time.monotonic()

    def _fail(self, what: str, error: BaseException) -> None:
        if self.error is None and not self._is_abandoned:
            self.error = cause_of(error)
            self._warn(f"note: {self.name} {what}, and the study goes on: {self.error}")


class Feed:
    def __init__(
        self,
        callbacks: Mapping[str, Callable[[TrialRecord], object]],
        output: Output,
        manifest: Manifest,
        rescorer: Rescorer,
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self.errors: dict[str, str] = {}
        """For each callback that has missed trials, why."""
        self._output, self._manifest, self._rescorer = output, manifest, rescorer
        self._say, self._warn = say, warn
        self._offered: set[str] = set()
        self._deliveries = [_Delivery(name, each, self._describe, warn) for name, each in callbacks.items()]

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
            trials = read_stored(self._output.folder, self._manifest, earlier, ended, self._rescorer)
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
        given_up: dict[_Delivery, str] = {}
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

    def _wait(self, hurry: bool, only_logs: bool, given_up: dict[_Delivery, str]) -> None:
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

    def _conclude(self, delivery: _Delivery, cause: str | None) -> None:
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
