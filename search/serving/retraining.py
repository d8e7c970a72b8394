"""Training at export: a trial whose weights were not kept, or its settings on all the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

import models
from data_prep.types import Split
from models.metrics.own import OwnMetric
from models.settings.whole import AnyConfig
from search.errors import StudyError
from search.placement import machines
from search.planning.rows import RowSource
from search.planning.trials import Setup, Trial, make_trial
from search.store.manifest import Manifest

_ROUNDING = 1e-4
"""How far a score may move on another processor."""


def trained_again(
    setup: Setup, source: RowSource, row: Mapping[str, Any], manifest: Manifest, metrics: Sequence[OwnMetric]
) -> "models.Outcome":
    """`row` is the trial's record. Under another id than it had, only its scores show that it is the same."""
    holds_rows_out = manifest.edition > 1
    trial = make_trial(setup, source, "final", row["repeat"], row["seed"], ranked=holds_rows_out)
    outcome, recorded = _run(trial, row["threads"], metrics), dict(row["validation"])
    if trial.id == row["trial_id"]:
        return outcome
    for name in sorted(
        {source.target.finest_score, *manifest.metrics} & recorded.keys() & outcome.validation.keys()
    ):
        if not np.isclose(
            outcome.validation[name], recorded[name], rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True
        ):
            raise StudyError(
                "the trial's weights were not kept, and it does not come out the same now: its validation "
                f"{manifest.typed(name)} was {recorded[name]:.4f}, and is {outcome.validation[name]:.4f}. "
                "Run the study again, then export"
            )
    return outcome


def refitted(setup: Setup, source: RowSource, row: Mapping[str, Any]) -> tuple[AnyConfig, bytes]:
    """The settings that it was trained with, and its weights."""
    dataset, threads = source.dataset, int(machines.this_machine().cpus)
    config = setup.config
    if isinstance(config, models.Config):
        # No rows are left to choose an epoch on or to acquire.
        config = models.revise(config, {"select_epoch": "last", "acquire": "none"})
    setup = Setup.of(config, "all" if config.uses_labels else None, "full")

    def weights(validation: Split, *train: Split | None) -> bytes:
        splits = [split for split in train if split is not None]
        joined = Split(
            pa.concat_arrays([s.texts for s in splits]), np.concatenate([s.labels for s in splits])
        )
        rows = replace(dataset, train=joined, validation=validation, test=None, unknown_validation=None)
        rows = replace(rows, tests={}, unknown_tests={})
        trial = make_trial(setup, RowSource(rows), "final", row["repeat"], row["seed"], ranked=False)
        return _run(trial, threads).weights()

    few = Split(dataset.train.texts[:32], dataset.train.labels[:32])  # Their scores are thrown away.
    found = weights(few, dataset.train, dataset.validation, dataset.test)
    if config.settings.calibrate != "none" or config.target.has_several:
        # A temperature or thresholds fitted on training rows would be too sure. So it takes those of a twin.
        twin = safetensors.numpy.load(weights(dataset.validation, dataset.train, dataset.test))
        chosen = {name: twin[name] for name in ("temperature", "thresholds") if name in twin}
        found = safetensors.numpy.save(safetensors.numpy.load(found) | chosen)
    return config, found


def _run(trial: Trial, threads: int, metrics: Sequence[OwnMetric] = ()) -> "models.Outcome":
    from search.running.alone import run_alone
    from search.workers.gpu import device_of

    card = max(machines.this_machine().usable, key=lambda card: card.free, default=None)
    return run_alone(trial, device_of(card), threads, metrics)
