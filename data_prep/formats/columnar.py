"""Parquet and Arrow, with the class names that `datasets` keeps in their schemas."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from data_prep import arrays, limits
from data_prep.formats import streams
from data_prep.formats.cells import LIST_JOINER, Batch, column_names


def read(path: Path, head: bytes) -> Iterator[pa.RecordBatch]:
    """The batches of a file that starts with `head`."""
    source = streams.seekable(path)
    with pa.OSFile(str(source)) if isinstance(source, Path) else source as stream:
        if head.startswith(b"PAR1"):
            import pyarrow.parquet as pq

            file = pq.ParquetFile(stream)
            limits.check(file.metadata.num_rows, limits.ROWS, "rows")
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            limits.check(sum(group.total_byte_size for group in groups), limits.FILE_BYTES, "bytes")
            yield from file.iter_batches(arrays.BATCH_ROWS)
        elif head.startswith(b"ARROW1"):
            file = pa.ipc.open_file(stream)
            yield from map(file.get_batch, range(file.num_record_batches))
        else:
            yield from pa.ipc.open_stream(stream)


def stored_class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of each column of class ids, from the features that `datasets` stores."""
    stored = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    found = {}
    for column, feature in stored.get("info", {}).get("features", {}).items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            found[column] = feature["names"]
    return found


def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
    total = 0
    for batch in batches:
        names = stored_class_names(batch.schema)
        columns = [
            leaf
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
            for leaf in _leaves(name, column)
        ]
        converted = [_as_text(column, names.get(name)) for name, column in columns]
        total += sum(column.nbytes for column in converted)
        limits.check(total, limits.FILE_BYTES, "bytes")
        yield dict(zip(column_names(name for name, _ in columns), converted, strict=True))


def _leaves(name: str, column: pa.Array, depth: int = 1) -> Iterator[tuple[str, pa.Array]]:
    """A struct's fields as columns. Vectors, pictures and the like can be neither text nor label."""
    limits.check(depth, limits.NESTING, "levels of nesting")
    if pa.types.is_struct(column.type):
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", child, depth + 1)
    elif pa.types.is_dictionary(column.type):
        yield name, column.dictionary_decode()
    elif pa.types.is_nested(column.type):
        item = getattr(column.type, "value_type", None)
        if item is None or pa.types.is_nested(item):
            return
        if not pa.types.is_floating(item):
            yield name, column
        elif _holds_only_marks(column):
            yield name, column.cast(pa.large_list(pa.int8()))
    elif not name.startswith("__index_level_"):
        try:
            yield name, column if pa.types.is_floating(column.type) else column.cast(pa.large_string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return


def _holds_only_marks(lists: pa.Array) -> bool:
    """transformers wants a row's several labels as floats, such as [0.0, 1.0, 1.0]."""
    values = lists.flatten().to_numpy(zero_copy_only=False)
    return bool(len(values) and ((values == 0) | (values == 1)).all())


def _as_text(column: pa.Array, names: list[str] | None) -> pa.LargeStringArray:
    if pa.types.is_large_string(column.type) and not column.null_count and names is None:
        return column
    # `datasets` marks a row without a label by -1.
    named = {"-1": "", **{str(number): name for number, name in enumerate(names)}} if names else {}

    def text(value: Any) -> str:
        if isinstance(value, list):
            return LIST_JOINER.join(map(text, value))
        if value is None:
            return ""
        return named.get(str(value), str(value))

    if pa.types.is_floating(column.type):
        named["nan"] = ""
        column = column.cast(pa.large_string())
    return arrays.strings([text(value) for value in column.to_pylist()])
