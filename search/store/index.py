"""Reading the files in `trials/` through the index, which holds copies of them in a few large files.

A run adds parts to it as it goes, and joins them into one file as it ends. The index only saves time: a row
counts while its record file is there at the size that it had, and all else is read from `trials/`.
"""

import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.storage import Folder
from search.errors import DamagedFileError
from search.store import schema

FILES_IN_A_PART = 64
PARTS_TO_JOIN = 16

_PART = re.compile(rf"{schema.INDEX_PARTS}/[0-9a-f]{{32}}\.parquet")
_SOURCE = ("file", "file_size")

T = TypeVar("T")


class ReadRecords(NamedTuple):
    records: pa.Table
    damaged: list[str]
    """The names of the files that could not be read."""


def for_each_file(folder: Folder, look: Callable[[str], T], names: Iterable[str]) -> list[T]:
    """In order. A bucket is asked for many at once."""
    with ThreadPoolExecutor(1 if folder.is_local else 16) as pool:
        return list(pool.map(look, names))


def list_record_files(folder: Folder) -> dict[str, int]:
    """The size of each. Hidden files, such as the `._x.parquet` that macOS leaves, are not ours."""
    listed = folder.list(schema.RECORDS)
    return {name: size for name, size in listed.items() if name.endswith(".parquet") and "/." not in name}


def _read_record_files(folder: Folder, names: Iterable[str], columns: Sequence[str]) -> ReadRecords:
    """These columns of `schema.INDEXED_RECORD`. A Parquet file that holds something else gives no rows."""
    layout = pa.schema(map(schema.INDEXED_RECORD.field, columns))
    empty, stored = layout.empty_table(), list({*columns, "trial_id", "status"})

    def read(name: str) -> pa.Table | None:
        if (content := folder.read(name)) is None:
            return empty
        try:
            table = schema.from_parquet(content, folder.path(name), stored)
            if not {"trial_id", "status"} <= set(table.column_names):
                return empty
            source = {"file": name, "file_size": len(content)}
            return schema.conformed(table, layout, source)
        except DamagedFileError:
            return None

    names = sorted(names)
    tables = dict(zip(names, for_each_file(folder, read, names), strict=True))
    records = pa.concat_tables([empty, *(table for table in tables.values() if table is not None)])
    return ReadRecords(records.combine_chunks(), [name for name, table in tables.items() if table is None])


class IndexKeeper:
    """Keeps the index up during a run. It is for one thread at a time, and for the holder of the lock."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._waiting: list[str] = []
        self._levels: list[list[str]] = [[]]
        """This run's parts. Those of a level are joined into one of the next, so a row is seldom copied."""

    def update(self, new_files: Iterable[str]) -> None:
        """Take note of record files that were just stored. Most calls read and write nothing."""
        self._waiting += new_files
        if len(self._waiting) < FILES_IN_A_PART:
            return
        records = _read_record_files(self._folder, self._waiting, schema.INDEXED_RECORD.names).records
        self._levels[0].append(_write_part(self._folder, records))
        self._waiting = []
        for level, parts in enumerate(self._levels):
            if len(parts) >= PARTS_TO_JOIN:
                self._join(level)

    def _join(self, level: int) -> None:
        parts = self._levels[level]
        records = pa.concat_tables(_read_parts(self._folder, parts, schema.INDEXED_RECORD))
        if level + 1 == len(self._levels):
            self._levels.append([])
        self._levels[level + 1].append(_write_part(self._folder, records))
        self._levels[level] = []
        for name in parts:
            self._folder.delete(name)


def read_through_index(folder: Folder, columns: Sequence[str]) -> ReadRecords:
    """These columns of every record, and its `file` and `file_size`."""
    # The index is read first, since a run may join its parts while the long listing of the records is made.
    parts = _read_index(folder, columns)
    files = list_record_files(folder)
    return _completed(folder, _current_rows(parts, files), files)


def write_index(folder: Folder) -> list[str]:
    """Bring the index up to date, as one file. Gives the names of the record files that are damaged."""
    names, files = _part_names(folder), list_record_files(folder)
    sources = _read_index(folder, [])
    known = _current_rows(sources, files)
    if not names and len(known) == len(sources[0]) and len(pc.unique(known["file"])) == len(files):
        return []
    indexed = _current_rows(_read_index(folder, schema.RECORD.names), files)
    records, damaged = _completed(folder, indexed, files)
    folder.write(schema.INDEX, schema.to_parquet(records))
    for name in names:
        folder.delete(name)
    return damaged


def _completed(folder: Folder, indexed: pa.Table, files: Mapping[str, int]) -> ReadRecords:
    lacking = files.keys() - pc.unique(indexed["file"]).to_pylist()
    records, damaged = _read_record_files(folder, lacking, indexed.column_names)
    return ReadRecords(pa.concat_tables([indexed, records]).combine_chunks(), damaged)


def _current_rows(parts: Sequence[pa.Table], files: Mapping[str, int]) -> pa.Table:
    """The rows whose files are unchanged. A file that several parts hold is taken from one of them."""
    rows = pa.concat_tables(parts)
    part = np.repeat(np.arange(len(parts)), [len(each) for each in parts])
    file = pc.fill_null(pc.index_in(rows["file"], pa.array(files, pa.string())), -1).to_numpy()
    size = pc.fill_null(rows["file_size"], -1).to_numpy()
    is_current = (file >= 0) & (size == np.array([*files.values(), 0])[file])
    chosen = np.full(len(files) + 1, -1)
    np.maximum.at(chosen, file[is_current], part[is_current])
    return rows.filter(is_current & (chosen[file] == part))


def _read_index(folder: Folder, columns: Sequence[str]) -> list[pa.Table]:
    layout = pa.schema(map(schema.INDEXED_RECORD.field, [*columns, *_SOURCE]))
    return _read_parts(folder, [schema.INDEX, *_part_names(folder)], layout)


def _read_parts(folder: Folder, names: Sequence[str], layout: pa.Schema) -> list[pa.Table]:
    def read(name: str) -> pa.Table:
        with suppress(DamagedFileError):
            return schema.conformed(schema.from_parquet(folder.read(name) or b"", name, layout.names), layout)
        return layout.empty_table()

    return for_each_file(folder, read, names)


def _part_names(folder: Folder) -> list[str]:
    return sorted(filter(_PART.fullmatch, folder.list(schema.INDEX_PARTS)))


def _write_part(folder: Folder, records: pa.Table) -> str:
    name = f"{schema.INDEX_PARTS}/{uuid.uuid4().hex}.parquet"
    folder.write(name, schema.to_parquet(records))
    return name
