"""Passes a labelling tool's export through its layout, in whichever format it was saved."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from types import ModuleType
from typing import Any

import pyarrow as pa

from data_prep.formats import cells, columnar
from data_prep.formats.batch import Batch
from data_prep.layouts import argilla, label_studio, label_studio_flat, prodigy
from data_prep.notes import Notes
from data_prep.spec import DataSpec

_LAYOUTS: tuple[ModuleType, ...] = (argilla, label_studio, label_studio_flat, prodigy)


def of_records(records: Iterator[Any], name: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    first = list(islice(records, 1))
    records = chain(first, records)
    if first and isinstance(first[0], dict) and (layout := _layout(first[0])):
        objects = (record if isinstance(record, dict) else {} for record in records)
        records = layout.rows(objects, name, spec, notes)
    yield from cells.batches(records)


def of_table(batches: Iterator[Batch], name: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    first = list(islice(batches, 1))
    if first and _layout({column: "".join(own[:1].to_pylist()) for column, own in first[0].items()}):
        rows = (row for batch in chain(first, batches) for row in pa.table(batch).to_pylist())
        return of_records(rows, name, spec, notes)
    return chain(first, batches)


def of_arrow(batches: Iterator[pa.RecordBatch], name: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    first = list(islice(batches, 1))
    if first and argilla.recognises(dict.fromkeys(first[0].schema.names)):
        # Its answers are lists of lists or of records, which no cell holds.
        return of_records(
            (row for own in chain(first, batches) for row in own.to_pylist()), name, spec, notes
        )
    return of_table(columnar.convert(chain(first, batches)), name, spec, notes)


def _layout(first: Mapping[str, Any]) -> ModuleType | None:
    return next((layout for layout in _LAYOUTS if layout.recognises(first)), None)
