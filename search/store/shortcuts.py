"""The folders of an output that only save time. What they hold can be worked out or trained again."""

import uuid
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from cluster.storage import Folder
from search.store import schema
from search.store.errors import DamagedFileError

Attempt = tuple[str, float]
"""A record, by its trial's id and the time of its end."""


def write_own_table(folder: Folder, part: str, table: pa.Table) -> None:
    folder.write(f"{part}/{uuid.uuid4().hex}.parquet", schema.to_parquet(table))


def own_tables(folder: Folder, part: str, layout: pa.Schema, read: set[str]) -> Iterator[pa.Table]:
    """Of the files not yet `read`, which join those. One that is damaged or not ours is passed over."""
    for name in sorted(folder.list(part).keys() - read):
        read.add(name)
        with suppress(DamagedFileError):
            if name.endswith(".parquet"):
                table = schema.from_parquet(folder.read(name) or b"", folder.path(name), layout.names)
                if set(table.column_names) >= set(layout.names) - {schema.TARGET}:
                    yield table
