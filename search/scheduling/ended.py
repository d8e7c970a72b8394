"""What a search needs to know of the trials that have ended."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cluster.storage import Folder
from models.metrics.declared import SCALED_NLL, stored_as
from search.deciding.finals import Final
from search.hashing import digest
from search.planning.cells import Cell
from search.planning.design import Design
from search.store.records import Record, counted, ranking_scores, read_records
from search.store.rescoring import Rescorer
from search.store.results import no_value
from search.study import Study
from search.vocabulary import EndedTrial, merit


def _curve(curves: str | None, metric: str) -> tuple[float, ...]:
    epochs: Sequence[Mapping[str, float]] = json.loads(curves or "[]")
    key = f"val_{stored_as(metric)}"
    scores = [epoch[key] for epoch in epochs if key in epoch]
    is_whole = len(scores) == len(epochs) and all(map(math.isfinite, scores))
    return tuple(merit(metric, score) for score in scores) if is_whole else ()


def stopping_key(study: Study, cell: Cell) -> str:
    """A hash of what decides which of the cell's trials early stopping prunes."""
    rule = study.search.early_stopping
    return digest(rule and rule.model_dump(), study.metrics[0], cell.key)


def ended_from(record: Record, study: Study) -> EndedTrial:
    names = () if record.status == "failed" else study.validation_scores
    ranked_by = record.validation or record.test  # A function's final trial has only the latter.
    scores = tuple(ranked_by.get(stored_as(name), math.nan) for name in names)
    curve = _curve(record.curves, study.metrics[0]) if study.search.early_stopping else ()
    metric, final = study.metrics[0], None
    if study.decide and stored_as(metric) in record.test:
        final = Final(record.test[stored_as(metric)], record.sensitivities.get(metric))
    found = record.status, scores, curve, record.epochs_run, record.error, final, bool(record.collapsed)
    return _ranked(EndedTrial(*found, record.validation.get(SCALED_NLL)), study)


def _needs(status: str, metric: str, study: Study) -> bool:
    """A pruned trial of a user's has only what it reported, and only the sampler reads that."""
    return status == "ok" or (status == "pruned" and metric in study.search.objectives(study.metrics))


def _ranked(ended: EndedTrial, study: Study) -> EndedTrial:
    """A trial on which a metric has no value fails for this study. Its record stays good for another."""
    for name, score in zip(study.validation_scores, ended.scores, strict=False):
        if not math.isfinite(score) and _needs(ended.status, name, study):
            cause = ended.error or no_value(name)
            return EndedTrial("failed", (), (), ended.epochs, cause)
    return ended


class Ended(dict[str, EndedTrial]):
    """The trials that need not run, by id."""

    def __init__(self) -> None:
        self.outdated: dict[str, list[float]] = {}
        """Those that must run again, since a score that the study chooses by cannot be worked out for them.
        With each, the ends of its `ok` records."""


def read_ended(folder: Folder, design: Design, rescorer: Rescorer | None = None) -> Ended:
    """A pruned trial counts only under the rule that pruned it."""
    study, rescorer = design.study, rescorer or Rescorer(folder, design.study.own_metrics.values())
    stopping = study.search.early_stopping is not None
    columns = ["trial_id", "status", "ended", "validation", "epochs_run", "error", "stopping", "collapsed"]
    columns += ["curves"] * stopping + ["test", "stage"] * bool(study.decide or not study.has_data)
    every = read_records(folder, columns)
    current = pc.field("stopping").isin([stopping_key(study, cell) for cell in design.cells])
    records = counted(every).filter((pc.field("status") != "pruned") | current)
    attempts = list(zip(records["trial_id"].to_pylist(), records["ended"].to_pylist(), strict=True))
    is_scored = pc.not_equal(records["status"], "failed")

    def column(split: str, metric: str, is_expected: pa.ChunkedArray) -> list[Any]:
        if split == "validation":
            found = ranking_scores(records, metric, study.has_data)
        else:
            found = pc.map_lookup(records[split], pa.scalar(stored_as(metric)), "first")
        lacking = pc.indices_nonzero(pc.and_(found.is_null(), is_expected).combine_chunks()).to_pylist()
        scores = list(found.to_pylist())
        if lacking:
            for row, score in zip(
                lacking, rescorer.scores(split, metric, [attempts[r] for r in lacking]), strict=True
            ):
                scores[row] = score
        return scores

    scores = [column("validation", name, is_scored) for name in study.validation_scores]
    finals: dict[str, Final] = {}
    if study.decide:
        tests = column("test", study.metrics[0], pc.and_(is_scored, pc.equal(records["stage"], "final")))
        tested = [row for row, score in enumerate(tests) if score is not None]
        found = rescorer.sensitivities("test", study.metrics[0], [attempts[row] for row in tested])
        for row, own in zip(tested, found, strict=True):
            finals[attempts[row][0]] = Final(tests[row], own)
    curves = records["curves"].to_pylist() if stopping else [None] * len(records)
    fields = ("trial_id", "status", "epochs_run", "error", "collapsed")
    nlls = pc.map_lookup(records["validation"], pa.scalar(SCALED_NLL), "first")
    rows = zip(*(each.to_pylist() for each in (*records.select(fields).columns, nlls)), strict=True)
    ended, lacking = Ended(), []
    for (trial_id, status, epochs, error, fell, nll), score, curve in zip(
        rows, zip(*scores, strict=True), curves, strict=True
    ):
        named = dict(zip(study.validation_scores, score, strict=True))
        if any(own is None and _needs(status, name, study) for name, own in named.items()):
            lacking.append(trial_id)
            continue
        score = () if status == "failed" else tuple(math.nan if own is None else own for own in score)
        curve = _curve(curve, study.metrics[0])
        trial = EndedTrial(status, score, curve, epochs, error, finals.get(trial_id), bool(fell), nll)
        ended[trial_id] = _ranked(trial, study)
    if lacking:
        old = every.filter(pc.field("trial_id").isin(lacking) & (pc.field("status") == "ok"))
        for trial_id, end in zip(old["trial_id"].to_pylist(), old["ended"].to_pylist(), strict=True):
            ended.outdated.setdefault(trial_id, []).append(end)
    return ended
