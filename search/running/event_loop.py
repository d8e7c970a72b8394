"""The driver's loop. It sleeps until a worker or the writer has news. No other thread uses the schedule."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from search.running.dispatcher import Dispatcher
from search.running.pool import Pool
from search.running.writer import Stored, Writer
from search.scheduling.outlook import Timed
from search.store.manifest import Manifest
from search.store.records import Record
from search.workers.backend import Stop, WorkerEvent, Workers

Events = SimpleQueue[WorkerEvent | Stored]

INTERRUPTED = "it was interrupted"

_TICK = 0.25
"""Seconds between looks at the budget, the number of workers and the progress."""
_BATCH_SECONDS = 0.2
"""How long records may gather for one file, unless a worker is idle and may be waiting for them."""
_SLICE = 0.005
"""Seconds that Optuna may take before the loop looks for workers that have come free."""
_MANIFEST_SECONDS = 1.0
_MANIFEST_SHARE = 0.02
"""Of the driver's time, at most, since a large study's manifest is slow to write."""


class EventLoop:
    def __init__(
        self,
        dispatcher: Dispatcher,
        workers: Workers,
        writer: Writer,
        events: Events,
        manifest: Manifest,
        wait: float | None,
        show: Callable[[Dispatcher, int, Sequence[Timed]], None],
    ) -> None:
        self._dispatcher = dispatcher
        self._schedule = dispatcher.schedule
        self._pool = Pool(workers, dispatcher, wait)
        self._in_driver = workers.in_driver
        self._writer = writer
        self._events = events
        self._manifest = manifest
        self._show = show
        # A record goes from the first to the writer, then to the second, then to the schedule.
        self._reported: list[Sequence[Record]] = []
        self._stored: deque[Sequence[Record]] = deque()
        self._timed: list[Timed] = []
        self._is_writing = False
        self._batch_due = 0.0
        self._next_tick = 0.0
        self._next_manifest = 0.0
        self._ended_in_manifest = 0

    def run(self) -> None:
        """Until the study is done or must stop. Every record that has arrived by then is stored."""
        try:
            while not self._schedule.is_over:
                # A job in this process would keep the last one's records waiting for as long as it runs.
                if not (self._in_driver and self._has_records):
                    self._tick()
                    self._hand_out()
                self._store()
                self._receive()
                self._tell_schedule()
        except KeyboardInterrupt:
            self._schedule.stop(INTERRUPTED)
        except OSError as error:
            self._schedule.stop(f"cannot write: {error}")
        while self._has_records:
            self._batch_due = 0.0
            self._store()
            self._receive(ignore_workers=True)
            self._tell_schedule()

    def interrupt(self) -> None:
        """For a signal's handler. The loop stops at its next turn; a second signal does not wait for that."""
        if self._schedule.stopped == INTERRUPTED:
            raise KeyboardInterrupt
        self._schedule.stop(INTERRUPTED)
        self._events.put(Stop(INTERRUPTED))

    @property
    def _has_records(self) -> bool:
        return bool(self._reported or self._is_writing or self._stored)

    def _tick(self) -> None:
        if time.monotonic() < self._next_tick:
            return
        self._next_tick = time.monotonic() + _TICK
        self._dispatcher.keep_to_budget(self._pool.joined, self._pool.asked_for)
        self._pool.resize()
        self._show(self._dispatcher, 1 if self._in_driver else self._pool.joined, self._timed)
        ended, start = self._schedule.counts.total(), time.monotonic()
        if ended != self._ended_in_manifest and start >= self._next_manifest:
            self._writer.describe(self._schedule.described_in(self._manifest), self._schedule.points)
            seconds = time.monotonic() - start + self._writer.manifest_seconds
            self._ended_in_manifest = ended
            self._next_manifest = start + max(_MANIFEST_SECONDS, seconds / _MANIFEST_SHARE)

    def _hand_out(self) -> None:
        if not self._schedule.is_over:
            self._pool.hand_out()

    def _store(self) -> None:
        if (
            self._reported
            and not self._is_writing
            and (self._pool.has_idle or time.monotonic() >= self._batch_due)
        ):
            self._writer.store(self._reported)
            self._reported, self._is_writing = [], True
            self._batch_due = time.monotonic() + _BATCH_SECONDS

    def _seconds_to_wait(self) -> float:
        """Zero while the schedule has records to hear of, and never past the time when a batch is due."""
        if self._stored:
            return 0.0
        if self._reported and not self._is_writing:
            return min(max(self._batch_due - time.monotonic(), 0.0), _TICK)
        return _TICK

    def _receive(self, ignore_workers: bool = False) -> None:
        """Wait for an event. Then take all the events that there are."""
        with suppress(Empty):
            self._handle(self._events.get(timeout=self._seconds_to_wait()), ignore_workers)
            for _ in range(self._events.qsize()):
                self._handle(self._events.get(), ignore_workers)

    def _handle(self, event: WorkerEvent | Stored, ignore_workers: bool) -> None:
        if isinstance(event, Stored):
            self._is_writing = False
            self._stored += event.reports
        elif isinstance(event, Stop):
            self._schedule.stop(event.reason)
        elif not ignore_workers and (records := self._pool.handle(event)):
            self._reported.append(records)

    def _tell_schedule(self) -> None:
        """A job's records go in together, so that the trials that they lead to can be fused again."""
        if not self._stored:
            return
        end = time.monotonic() + _SLICE
        while self._stored and time.monotonic() < end:
            records = self._stored.popleft()
            for each in records:
                if each.status != "failed" and (pending := self._schedule.pending.get(each.trial_id)):
                    cell = pending.slots[0].cell
                    self._timed.append(Timed(cell, each.stage, each.ended, each.seconds, each.fused))
            self._dispatcher.finish(records)
        self._writer.delete(self._schedule.files.take_outlived(self._schedule.is_done))
