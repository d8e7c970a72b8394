"""`run`: check a study, run whatever it still lacks, and leave its tables."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import models
from cluster.errors import refuse_windows
from cluster.onhead.outputs import note_output
from cluster.storage import Folder, is_uri
from search.comparison import Comparison, formats, write_tables
from search.comparison.grid import Page
from search.comparison.views.tuning import winners_in_words
from search.errors import StudyError
from search.features.cache import cache_limit
from search.on_ray.backends import OwnRay, ray_backend
from search.placement.allocation import Needs, Request
from search.placement.groups import Placement
from search.placement.workload import Workload
from search.planning.design import Design
from search.running.advice import gpu_notes, study_notes
from search.running.event_loop import INTERRUPTED, execute
from search.running.progress import Display
from search.running.writer import trials_with_files
from search.scheduling.budget import Budget
from search.scheduling.ended import read_ended
from search.scheduling.schedule import Schedule
from search.store.derived import write_derived
from search.store.manifest import Manifest, carried_over, write_manifest
from search.store.output import opened
from search.store.records import read_points
from search.store.rescoring import Rescorer
from search.store.trust import trust_code_of
from search.study import Study, load_study
from search.terminal import tell
from search.tracking.declared import check_callback, check_destinations, check_installed, tracker_names
from search.tracking.feed import Feed
from search.tracking.own_process import InOwnProcess
from search.tracking.record import TrialRecord
from search.vocabulary import EndedTrial
from search.workers.in_process import InProcess


@dataclass(frozen=True)
class RunResult:
    """What `run` returns."""

    out: str
    trained: int
    """Trials that ran this time, whatever their end."""
    reused: int
    """Trials of the study that earlier runs had ended."""
    failed: int
    """Trials of the study that stand as failed, from this run or an earlier one."""
    stopped: str | None
    """Why the run ended before the study was done."""
    table: Comparison | None = field(repr=False)
    """None when the output could not be written."""
    tracking_errors: Mapping[str, str] = field(default_factory=dict)
    """For `on_record` and each tracker, why it missed trials, if it did. That fails no study."""

    @property
    def exit_code(self) -> int:
        return int(bool(self.failed or self.stopped))

    def winners(self) -> list[str]:
        """The best hyperparameters, in a few lines. `best` gives them as data."""
        return list(winners_in_words(self.table.analysis.without_further_tests())) if self.table else []

    def _repr_html_(self) -> str:
        return formats.to_html(self._page())

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        formats.pretty(self._page(), printer)

    def _page(self) -> Page:
        lines = [f"{self.trained:,} trials ran, {self.reused:,} were done before."]
        if self.failed:
            lines.append(f"{self.failed:,} trials failed: `status` says why, and `retry_failed` reruns them.")
        if self.stopped:
            lines.append(f"The run stopped: {self.stopped}. The same call carries on from here.")
        page = self.table.page if self.table else Page([])
        return replace(page, answer=[*page.answer, *self.winners(), *lines])


def run(
    study: str | Path | Mapping[str, Any] | Study,
    out: str | Path,
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    gpus_per_trial: float | None = None,
    fuse: int | None = None,
    retry_failed: bool = False,
    wait: float | None = None,
    progress: bool = True,
    track: str | Sequence[str] = (),
    on_record: Callable[[TrialRecord], object] | None = None,
) -> RunResult:
    """Run, resume or extend a study. With `workers=0` it runs in this process, with no Ray.

    If this process has joined a Ray already, that one is used. Up to `fuse` trials train as one model.
    `track` names trackers to log each trial to: `tensorboard`, `mlflow` or `wandb`. `on_record` is called
    with each trial that ends in this run, one at a time and on another thread.
    """
    started = time.monotonic()
    refuse_windows("running a study")
    request = Request(workers, threads, gpus_per_trial, fuse)
    if address and workers == 0:
        raise StudyError("--workers 0 runs without Ray, so it cannot go with --address")
    trackers = tracker_names(track)
    check_installed(trackers)
    check_destinations(trackers, is_uri(out), [name for name, value in os.environ.items() if value])
    check_callback(on_record)
    cache_limit()
    display = Display(progress)
    with models.as_first_read(), ExitStack() as stack:
        # The study is checked before any cluster is joined, and the machines before the output is touched.
        design = Design.of(load_study(study, overrides))
        backend = (
            None if workers == 0 else ray_backend(request, address, wait is not None, stack, display.say)
        ) or InProcess(request)
        design = design.on(backend.hardware)
        needs = Needs.of(design)
        allocation = backend.allocate(needs)

        # What the output holds already.
        folder = Folder(out)
        output = stack.enter_context(opened(folder, design.study.name, tell))
        note_output(folder)
        design = design.continuing(output.previous)
        manifest = carried_over(design.manifest(), output.previous)
        trust_code_of(manifest)
        rescorer = Rescorer(folder, design.study.own_metrics.values())
        earlier = read_ended(folder, design, rescorer)
        notes = study_notes(design, manifest, output.previous, earlier)
        for note in notes + gpu_notes(request, allocation, needs):
            display.say(f"note: {note}")

        callbacks: dict[str, Callable[[TrialRecord], object]] = {
            name: stack.enter_context(closing(InOwnProcess(name, folder, manifest.name))) for name in trackers
        }
        callbacks |= {} if on_record is None else {"on_record": on_record}
        feed = Feed(callbacks, output, manifest, rescorer, display.say, display.say if progress else tell)
        stack.callback(feed.close)

        # The trials that it lacks, and then its tables.
        ended: Mapping[str, EndedTrial] = earlier
        trained, stopped, table, schedule = 0, None, None, None
        try:
            rescorer.save()
            if finished := _finished_before(manifest, output.previous, ended, retry_failed):
                manifest = finished
                write_manifest(folder, manifest)
            else:
                points = read_points(folder)
                budget = Budget(design, allocation.gpus, started)
                schedule = Schedule(design, ended, points, trials_with_files(folder), budget, retry_failed)
                if isinstance(backend, OwnRay):
                    workload = Workload(schedule, fuse, at_most=True)
                    if workload.is_quicker_without_ray(request, allocation):
                        backend = InProcess(request)
                        allocation = backend.allocate(needs)
                placement = Placement(request, allocation, needs)
                execute(schedule, manifest, output, backend, placement, wait, display, earlier.outdated, feed)
            write_derived(folder, rescorer)
            table = write_tables(folder, rescorer)
            rescorer.save()
        except OSError as error:
            stopped = f"cannot write the results: {error}"

        if schedule is not None:
            manifest, ended = schedule.described_in(manifest), schedule.ended
            trained = schedule.counts.total()
            stopped = manifest.reason if manifest.state == "stopped" else stopped
        must_end = bool(output.lost or (schedule and schedule.stopped == INTERRUPTED))
        if not must_end:
            feed.catch_up(manifest.slots, ended)
        feed.finish(hurry=must_end, only_logs=not (trained or address))
        if not (stopped or must_end):
            feed.warn_of_others(manifest.slots)

    trial_ids = {slot.trial_id for slot in manifest.slots} & ended.keys()
    failed = sum(ended[trial_id].status == "failed" for trial_id in trial_ids)
    reused = max(len(trial_ids) - trained, 0)
    return RunResult(str(folder), trained, reused, failed, stopped, table, feed.errors)


def _finished_before(
    current: Manifest, previous: Manifest | None, ended: Mapping[str, EndedTrial], retry_failed: bool
) -> Manifest | None:
    """The manifest, if this very study was done before. That saves replaying its tuning."""
    if previous is None or previous.state != "done" or previous.reason or previous.digest != current.digest:
        return None
    results = (ended.get(slot.trial_id) for slot in previous.slots)
    if any(result is None or (retry_failed and result.status == "failed") for result in results):
        return None
    cells = [
        cell.model_copy(update=old.model_dump(include={"tuning_trials", "reruns", "repeats"}))
        for cell, old in zip(current.cells, previous.cells, strict=True)
    ]
    done = {"state": "done", "slots": previous.slots, "cells": cells, "repeats": previous.repeats}
    return current.model_copy(update=done)
