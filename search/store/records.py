"""Writing and reading what a run resumes from: records, and the points that Optuna proposed.

A record is one attempt at a trial id, and is never rewritten.
"""

import json
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.storage import Folder
from models.metrics.scored import Scored
from search.errors import DamagedFileError
from search.store import schema
from search.store.index import read_through_index
from search.store.predictions import Sensitivity
from search.terminal import tell

_WITHDRAWN = "withdrawn"
_READ_AT_ONCE = 16
_warned_of: set[str] = set()

Points = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Record:
    """A row of `schema.RECORD`."""

    trial_id: str
    stage: str
    status: str
    seed: int
    repeat: int
    settings: str
    validation: Mapping[str, float] = field(default_factory=dict)
    test: Mapping[str, float] = field(default_factory=dict)
    curves: str = "[]"
    epochs_run: int = 0
    train_labels: int = 0
    validation_labels: int = 0
    seconds: float = 0.0
    ended: float = field(default_factory=time.time)
    error: str | None = None
    traceback: str | None = None
    host: str | None = None
    pid: int | None = None
    device: str | None = None
    gpus: float = 0.0
    gpu_ids: str | None = None
    threads: int | None = None
    stopping: str | None = None
    fused: int | None = None
    versions: str | None = None
    collapsed: bool | None = None
    validated: Scored | None = field(default=None, compare=False, repr=False)
    """It travels with the record, and is stored apart."""
    sensitivities: Mapping[str, Sensitivity] = field(default_factory=dict, compare=False, repr=False)
    """So do these, which are by metric and on the test rows."""


def write_records(folder: Folder, records: Sequence[Record]) -> str:
    """Store them in one new file, and give its name."""
    table = pa.Table.from_pylist([vars(record) for record in records], schema.RECORD)
    name = f"{schema.RECORDS}/{time.time_ns():016x}-{uuid.uuid4().hex[:8]}.parquet"
    folder.write(name, schema.to_parquet(table))
    return name


def read_records(folder: Folder, columns: Sequence[str] = tuple(schema.RECORD.names)) -> pa.Table:
    """Every record in the folder, of any study, with the `file` that holds it."""
    records, damaged = read_through_index(folder, columns)
    for name in damaged:
        _warn_of_damage(folder, name)
    return records.drop_columns("file_size")


def ranking_scores(records: pa.Table, metric: str, has_data: bool) -> pa.ChunkedArray:
    """On validation rows. A function's final trial has only its test scores, and so needs that column too."""
    key = pa.scalar(schema.score_key(metric, "validation"))
    splits = ["validation"] if has_data else ["validation", "test"]
    return pc.coalesce(*(pc.map_lookup(records[split], key, "first") for split in splits))


def read_trial_file(folder: Folder, name: str, columns: list[str] | None) -> pa.Table | None:
    """None if it is absent or damaged."""
    content = folder.read(name)
    try:
        return None if content is None else schema.from_parquet(content, folder.path(name), columns)
    except DamagedFileError:
        _warn_of_damage(folder, name)
        return None


def read_trial_files(folder: Folder, names: Sequence[str], columns: list[str]) -> Iterator[pa.Table | None]:
    """In order, and a few at a time, so that a caller need not hold them all."""
    with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
        each = map if folder.is_local else pool.map
        for at in range(0, len(names), _READ_AT_ONCE):
            some = names[at : at + _READ_AT_ONCE]
            yield from each(lambda name: read_trial_file(folder, name, columns), some)


def _warn_of_damage(folder: Folder, name: str) -> None:
    """For readers, which change nothing. Each file is named once."""
    if (path := folder.path(name)) not in _warned_of:
        _warned_of.add(path)
        tell(f"warning: {path} is damaged, and is left out. `episweep run` sets it aside and makes up for it")


def counted(records: pa.Table) -> pa.Table:
    """The record that counts for each id: its first `ok` one, or else its latest.

    It needs the columns `trial_id`, `status` and `ended`.
    """
    records = _without_withdrawn(records)
    ok = pc.equal(records["status"], "ok").to_numpy(zero_copy_only=False)
    ended = records["ended"].to_numpy()
    ordered = records.take(np.lexsort((np.where(ok, ended, -ended), ~ok)))
    return ordered.take(pc.index_in(pc.unique(ordered["trial_id"]), ordered["trial_id"].combine_chunks()))


def withdraw(folder: Folder, trial_ids: Collection[str], reason: str) -> None:
    """Cancel these trials' `ok` records, so that they run again. Each gets a copy with another status."""
    records = _without_withdrawn(read_records(folder).drop_columns("file"))
    cancelled = records.filter(pc.field("trial_id").isin(list(trial_ids)) & (pc.field("status") == "ok"))
    changes = {"status": _WITHDRAWN, "error": reason}
    if len(cancelled):
        write_records(folder, [Record(**row | changes) for row in cancelled.to_pylist()])


def replacing(records: Sequence[Record], outdated: Mapping[str, Sequence[float]]) -> list[Record]:
    """Withdrawals of the earlier records that these take the place of. `outdated` has the ends of those."""
    return [
        replace(record, status=_WITHDRAWN, ended=ended, error="it was trained again for another metric")
        for record in records
        if record.status == "ok"
        for ended in outdated.get(record.trial_id, ())
    ]


def _without_withdrawn(records: pa.Table) -> pa.Table:
    """A withdrawal names its record by the id and the time of its end, so no two clocks need agree."""
    is_withdrawal = pc.equal(records["status"], _WITHDRAWN)
    if not pc.any(is_withdrawal).as_py():
        return records
    ended = pc.fill_null(records["ended"].cast(pa.string()), "")
    keys = pc.binary_join_element_wise(records["trial_id"], ended, " ")
    return records.filter(pc.invert(pc.is_in(keys, keys.filter(is_withdrawal).combine_chunks())))


def read_points(folder: Folder) -> Points:
    """Each by its key. They are kept so that a later Optuna cannot change a tuning that has begun."""
    return parse_points(folder.read(schema.POINTS), folder.path(schema.POINTS))


def parse_points(content: bytes | None, name: str) -> Points:
    if content is None:
        return {}
    try:
        table = schema.conformed(schema.from_parquet(content, name), schema.POINT).drop_null()
    except DamagedFileError:
        tell(f"warning: {name} is damaged, so Optuna proposes its points again")
        return {}
    return dict(zip(table["key"].to_pylist(), map(json.loads, table["point"].to_pylist()), strict=True))


def write_points(folder: Folder, points: Mapping[str, Mapping[str, Any]]) -> None:
    """Add these to the stored points. One with the same key is replaced, and the others stay."""
    stored = read_points(folder)
    joined = stored | {key: dict(point) for key, point in points.items()}
    if joined != stored:
        columns = [list(joined), [json.dumps(point) for point in joined.values()]]
        folder.write(schema.POINTS, schema.to_parquet(pa.table(columns, schema=schema.POINT)))
