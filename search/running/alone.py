"""One trial in this process, with no Ray and nothing stored: for debugging, and for exporting."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import models
from models.metrics.own import OwnMetric
from models.runtime import using_threads
from models.types import Outcome, Task
from search.features.requests import Blocks, FeatureRequests
from search.placement.allocation import Needs, Request, roomiest_first
from search.planning.design import Design
from search.planning.trials import Trial
from search.scheduling.schedule import Schedule
from search.study import Study, load_study
from search.workers.gpu import device_of
from search.workers.in_process import InProcess
from search.workers.worker import threads_for

_TEXTS_AT_ONCE = 1024


def run_alone(trial: Trial, device: str, threads: int, metrics: Sequence[str | OwnMetric] = ()) -> Outcome:
    """Features come from the cache, and go into it."""
    config = trial.setup.config
    for encoder in config.encoders:
        models.fetch(encoder)
    with using_threads(threads), closing(FeatureRequests()) as requests:
        while not requests.request(trial):
            if taken := requests.take(_TEXTS_AT_ONCE):
                requests.deliver(*taken, models.encode(*taken, device))
            else:
                time.sleep(0.05)  # Another run is encoding the same texts.
        rows = {part: block.handle for part, block in Blocks(requests, lambda rows: rows).of(trial).items()}
    with using_threads(threads_for(config, threads)):
        return models.run_trial(
            config, Task.of(trial.source.labels, rows), seed=trial.model_seed, device=device, metrics=metrics
        )


def debug(
    study: str | Path | Mapping[str, Any] | Study,
    *,
    overrides: Sequence[str] = (),
    threads: int | None = None,
    gpus_per_trial: float | None = None,
) -> tuple[Trial, Outcome]:
    """Run the study's first trial. Whatever it raises comes through, with its traceback."""
    backend = InProcess(Request(0, threads, gpus_per_trial))
    design = Design.of(load_study(study, overrides), backend.hardware.gpu, backend.hardware.half)
    allocation = backend.allocate(Needs.of(design))
    first = Schedule(design, {}).take_new()[0]
    metrics = design.study.requested(first.trial.setup.config.values)
    device = device_of(next(iter(roomiest_first(allocation)), None))
    outcome = run_alone(first.trial, device, allocation.threads, metrics)
    for error in outcome.metric_errors:
        raise models.ModelError(error)
    return first.trial, outcome
