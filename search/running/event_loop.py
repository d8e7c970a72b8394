"""Starts the workers for a schedule, runs the driver's loop, and leaves the manifest true however it ends."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from cluster.storage import Folder
from models.encoders.files import encoder_files
from search.comparison.wording import counted
from search.features.cache import trim_cache
from search.features.requests import FeatureRequests
from search.placement.allocation import Allocation
from search.placement.groups import Placement
from search.planning.design import Design
from search.running.dispatcher import Dispatcher
from search.running.pool import Pool
from search.running.progress import Display
from search.running.writer import Stored, Writer, trials_with_files
from search.scheduling.outlook import Timed
from search.scheduling.schedule import Schedule
from search.store.manifest import Manifest
from search.store.output import Output
from search.store.records import Record
from search.tracking.feed import Feed
from search.workers.backend import Backend, Rules, Stop, WorkerEvent, Workers, WorkerSetup
from search.workers.signals import on_interrupt, raise_interrupt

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

_INTERRUPTS = (KeyboardInterrupt, SystemExit)
"""The second is what Ray makes of SIGTERM."""


def execute(
    schedule: Schedule,
    manifest: Manifest,
    output: Output,
    backend: Backend,
    placement: Placement,
    wait: float | None,
    display: Display,
    outdated: Mapping[str, Sequence[float]] | None = None,
    feed: Feed | None = None,
) -> None:
    """Run until the schedule is done or stopped. Raises OSError if the last manifest cannot be written.

    `outdated` is as in `Ended`.
    """
    events = Events()
    with closing(Writer(output, events.put, outdated or {})) as writer, on_interrupt(raise_interrupt):
        # The workers are stopped last, since a job scheduler kills everything soon after its SIGTERM.
        with suppress(*_INTERRUPTS), ExitStack() as running:
            try:
                if not schedule.is_done:
                    setup = _worker_setup(schedule.design, placement.allocation, output.folder)
                    writer.describe_now(schedule.described_in(manifest), schedule.points)
                    display.say(_summary(schedule, placement))
                    workers = running.enter_context(backend.start(setup, events.put))
                    features = running.enter_context(closing(FeatureRequests()))
                    if feed:
                        # Not before, because Ray starts in another working folder and with another HOME.
                        feed.catch_up(schedule.slots(), schedule.ended)
                    on_stored = feed.add if feed else None
                    dispatcher = Dispatcher(
                        schedule, setup.rules, placement, features, workers.share, display.say, on_stored
                    )
                    loop = EventLoop(dispatcher, workers, writer, events, manifest, wait, display.update)
                    # Only now, because Ray sets handlers of its own as it starts.
                    running.enter_context(on_interrupt(loop.interrupt))
                    with display:
                        loop.run()
            except _INTERRUPTS:
                schedule.stop(INTERRUPTED)
            except OSError as error:
                schedule.stop(f"cannot write: {error}")
            writer.describe_now(schedule.described_in(manifest), schedule.points)
        # A worker that died may have left files of which no report told.
        schedule.add_files(trials_with_files(output.folder))
        writer.delete(schedule.files.take_outlived(schedule.is_done))
    with suppress(OSError):
        trim_cache()


def _worker_setup(design: Design, allocation: Allocation, folder: Folder) -> WorkerSetup:
    """It downloads the encoders that this machine lacks."""
    study = design.study
    rules = Rules(
        metric=study.metrics[0],
        keep_models=study.keep_models,
        timeout=study.search.timeout,
        checkpoint_every=study.search.checkpoint_every,
        threads=allocation.threads,
        gpus=allocation.gpus,
        working_folder=str(Path.cwd()),
    )
    encoders = {}
    for encoder in design.encoders:
        path = encoder.locate()
        sizes = {file.relative_to(path).as_posix(): file.stat().st_size for file in encoder_files(path)}
        encoders[encoder.revision] = Folder(path), sizes
    for named in design.paths:
        sizes = {file.relative_to(named.folder).as_posix(): file.stat().st_size for file in named.members()}
        encoders[named.revision] = Folder(named.folder), sizes
    return WorkerSetup(rules, allocation, folder, encoders)


def _summary(schedule: Schedule, placement: Placement) -> str:
    allocation = placement.allocation
    gpus = f" and {allocation.gpus:g} GPU" if allocation.gpus else ""
    gpus += (
        f"; up to {allocation.cpu_workers} more take heads on idle cores" if allocation.cpu_workers else ""
    )
    counts = dict.fromkeys(f"{schedule.remaining(at_most).total():,}" for at_most in (False, True))
    return (
        f"{schedule.design.study.name}: {' to '.join(counts)} trials to run in "
        f"{counted(len(schedule.design.cells), 'cell')}; "
        f"workers: {placement.gpus.workers_now()}, threads each: {allocation.threads}{gpus}"
    )


class EventLoop:
    """It sleeps until a worker or the writer has news. No other thread uses the schedule."""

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
                    if not self._schedule.is_over:
                        self._pool.hand_out()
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
