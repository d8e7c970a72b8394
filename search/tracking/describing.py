"""From stored records, which know metrics and test sets by hashes, to what a callback is given."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

import pyarrow.compute as pc

from cluster.storage import Folder
from models.metrics.declared import METRICS
from search.comparison.values import describe, show
from search.comparison.wording import short_names
from search.hashing import digest
from search.store import schema
from search.store.manifest import CellInfo, Manifest, Slot
from search.store.records import Record, counted, read_records
from search.store.rescoring import Attempt, Rescorer
from search.tracking.record import TrialRecord
from search.vocabulary import EndedTrial


class StoredTrial(NamedTuple):
    record: Record
    slot: Slot
    ended: EndedTrial
    """Its status for this study, which fails a trial that its metric cannot rank."""

    @property
    def key(self) -> str:
        return f"{self.record.trial_id}-{digest(self.record.trial_id, self.record.ended)[:8]}"


def described(trial: StoredTrial, manifest: Manifest) -> TrialRecord:
    """It shares nothing with the run, so a callback may change what it holds."""
    record, slot = trial.record, trial.slot
    cell = manifest.cells[slot.cell]
    data = manifest.datasets[cell.dataset]
    plain = METRICS if data.has_rows else [*record.validation, *record.test]
    names = {name: name for name in plain} | {key: own.name for key, own in manifest.own_metrics.items()}
    in_curves = {f"val_{key}": f"val_{name}" for key, name in names.items()}

    def on(part: str, scores: Mapping[str, float]) -> dict[str, float]:
        keys = {schema.score_key(key, part): name for key, name in names.items()}
        return {keys[key]: score for key, score in scores.items() if key in keys and score is not None}

    final = on("test", record.test)
    further = {name: on(test.part, record.test) for name, test in data.tests.items()}
    return TrialRecord(
        key=trial.key,
        trial_id=record.trial_id,
        study=manifest.name,
        data_fingerprint=data.fingerprint,
        cell=_cell_name(cell, manifest),
        axes={axis: value for axis, value in cell.model_dump()["axes"].items() if value is not None},
        stage=slot.stage,
        number=slot.number,
        repeat=slot.repeat,
        seed=slot.seed,
        status=cast(Any, trial.ended.status),
        error=trial.ended.error,
        settings=json.loads(record.settings),
        curves=[
            {in_curves.get(name, name): value for name, value in epoch.items()}
            for epoch in json.loads(record.curves or "[]")
        ],
        validation=on("validation", record.validation),
        test=final if data.scored_on == "test" else {},
        further_tests={name: scores for name, scores in further.items() if scores},
        whole_validation={} if data.scored_on == "test" else final,
        seconds=record.seconds,
        ended=record.ended,
    )


def _cell_name(cell: CellInfo, manifest: Manifest) -> str:
    """An axis with one value is named too, so that the name holds when the study gains a second."""
    values = {
        axis: short_names(axis, manifest.axes[axis]).get(show(value), value)
        for axis, value in cell.axes.items()
        if value is not None
    }
    return describe(values) or manifest.name


def read_stored(
    folder: Folder,
    manifest: Manifest,
    slots: Mapping[str, Slot],
    ended: Mapping[str, EndedTrial],
    rescorer: Rescorer,
) -> list[StoredTrial]:
    """The trials of these slots, oldest first, with their scores on metrics that were added later."""
    table = counted(read_records(folder)).drop_columns("file")
    rows = table.filter(pc.field("trial_id").isin(list(slots))).sort_by("ended").to_pylist()
    maps = ("validation", "test")
    records = [Record(**row | {name: dict(row[name] or ()) for name in maps}) for row in rows]
    further = {test.part for data in manifest.datasets.values() for test in data.tests.values()}
    for metric in manifest.named_metrics:
        for part in (*maps, *further):
            records = _with_score(records, part, metric, rescorer)
    return [StoredTrial(each, slots[each.trial_id], ended[each.trial_id]) for each in records]


def _with_score(records: Collection[Record], part: str, metric: str, rescorer: Rescorer) -> list[Record]:
    """As in `Results.scores`, so that tracking works out no score that the tables would not."""
    column, key = part.partition(":")[0], schema.score_key(metric, part)
    found: dict[Attempt, float | None] = {}
    for stage in ("final", "tune") if part == "validation" else ("final",):
        lacking = [
            (each.trial_id, each.ended)
            for each in records
            if each.stage == stage and each.status != "failed" and key not in getattr(each, column)
        ]
        found |= zip(lacking, rescorer.scores(part, metric, lacking, stage == "tune"), strict=True)

    def completed(record: Record) -> Record:
        score = found.get((record.trial_id, record.ended))
        changes: dict[str, Any] = {column: {**getattr(record, column), key: score}}
        return record if score is None else replace(record, **changes)

    return list(map(completed, records))
