"""Calls one callback on a thread of its own, so that whatever it does, the run goes on."""

import threading
import time
from collections.abc import Callable, Collection
from queue import SimpleQueue

from search.tracking.causes import cause_of
from search.tracking.describing import StoredTrial
from search.tracking.record import STAGES, Tracker, TrialRecord


class Delivery:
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
