"""Starts the workers for a schedule, runs the loop, and leaves the manifest true however the run ends."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from cluster.storage import Folder
from models.encoders.files import encoder_files
from search.comparison.wording import counted
from search.features.cache import trim_cache
from search.features.requests import FeatureRequests
from search.placement.allocation import Allocation
from search.placement.groups import Placement
from search.planning.design import Design
from search.running.dispatcher import Dispatcher
from search.running.event_loop import INTERRUPTED, EventLoop, Events
from search.running.progress import Display
from search.running.writer import Writer, trials_with_files
from search.scheduling.schedule import Schedule
from search.store.manifest import Manifest
from search.store.output import Output
from search.tracking.feed import Feed
from search.vocabulary import Rules
from search.workers.backend import Backend, WorkerSetup
from search.workers.limits import on_interrupt, raise_interrupt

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
