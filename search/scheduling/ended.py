"""What a search needs to know of the trials that have ended."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import models
from cluster.storage import Folder
from search.errors import StudyError
from search.hashing import digest
from search.planning.cells import Cell
from search.planning.design import Design
from search.store.records import Record, counted, read_records
from search.study import Study
from search.vocabulary import EndedTrial


def merit(metric: str, score: float) -> float:
    """The score, signed so that more is better."""
    return score if models.METRICS[metric].maximize else -score


def _curve(curves: str | None, metric: str) -> tuple[float, ...]:
    epochs: Sequence[Mapping[str, float]] = json.loads(curves or "[]")
    scores = [epoch[f"val_{metric}"] for epoch in epochs if f"val_{metric}" in epoch]
    return tuple(merit(metric, score) for score in scores) if len(scores) == len(epochs) else ()


def stopping_key(study: Study, cell: Cell) -> str:
    """A hash of what decides which of the cell's trials early stopping prunes."""
    rule = study.search.early_stopping
    return digest(rule and rule.model_dump(), study.metrics[0], cell.key)


def ended_from(record: Record, study: Study) -> EndedTrial:
    names = () if record.status == "failed" else study.validation_scores
    scores = tuple(record.validation[name] for name in names)
    curve = _curve(record.curves, study.metrics[0]) if study.search.early_stopping else ()
    test = _finite(record.test.get(study.metrics[0]))
    return EndedTrial(record.status, scores, curve, record.epochs_run, record.error, test)


def _finite(score: float | None) -> float:
    return score if score is not None and math.isfinite(score) else math.nan


def read_ended(folder: Folder, design: Design) -> dict[str, EndedTrial]:
    """The trials that need not run, by id. A pruned one counts only under the rule that pruned it."""
    study = design.study
    stopping = study.search.early_stopping is not None
    columns = ["trial_id", "status", "ended", "validation", "epochs_run", "error", "stopping"]
    records = counted(read_records(folder, columns + ["curves"] * stopping + ["test"] * bool(study.decide)))
    current = pc.field("stopping").isin([stopping_key(study, cell) for cell in design.cells])
    records = records.filter((pc.field("status") != "pruned") | current)

    def column(split: str, metric: str) -> list[Any]:
        return list(pc.map_lookup(records[split], pa.scalar(metric), "first").to_pylist())

    scores = [column("validation", name) for name in study.validation_scores]
    for name, found in zip(study.validation_scores, scores, strict=True):
        # Only trials with other rows, and so other ids, lack a score that needs unknown classes.
        if name in models.SCORES and None in compress(found, pc.equal(records["status"], "ok").to_pylist()):
            raise StudyError(
                f"{folder} holds trials from before episweep measured {name} on validation rows, so nothing "
                "there can be chosen by it. List it under `report`, or name a new --out"
            )
    tests = column("test", study.metrics[0]) if study.decide else [None] * len(records)
    curves = records["curves"].to_pylist() if stopping else [None] * len(records)
    rows = zip(
        *(records[name].to_pylist() for name in ("trial_id", "status", "epochs_run", "error")), strict=True
    )
    return {
        trial_id: EndedTrial(
            status,
            () if status == "failed" else score,
            _curve(curve, study.metrics[0]),
            epochs,
            error,
            _finite(test),
        )
        for (trial_id, status, epochs, error), score, curve, test in zip(
            rows, zip(*scores, strict=True), curves, tests, strict=True
        )
    }
