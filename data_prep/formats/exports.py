"""Passes a labelling tool's export through its layout, in whichever format it was saved."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from data_prep import layouts
from data_prep.formats import cells, columnar
from data_prep.formats.batch import Batch, size
from data_prep.layouts import argilla
from data_prep.notes import Notes
from data_prep.spec import DataSpec


def of_records(records: Iterator[Any], name: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    first = list(islice(records, 1))
    records = chain(first, records)
    if first and isinstance(first[0], dict) and (layout := layouts.find(first[0])):
        objects = (record if isinstance(record, dict) else {} for record in records)
        records = layout.rows(objects, name, spec, notes)
    yield from cells.batches(records)


def of_table(batches: Iterator[Batch], name: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    for batch in batches:
        if size(batch) and layouts.find({column: own[0].as_py() for column, own in batch.items()}):
            yield from of_records(
                chain.from_iterable(map(_records, chain([batch], batches))), name, spec, notes
            )
        else:
            yield batch
            yield from batches


def of_arrow(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, name: str, spec: DataSpec, notes: Notes
) -> Iterator[Batch]:
    if argilla.recognises(dict.fromkeys(schema.names)):
        # Its answers are lists of lists or of records, which no cell holds.
        return of_records(chain.from_iterable(batch.to_pylist() for batch in batches), name, spec, notes)
    return of_table(columnar.convert(batches, schema), name, spec, notes)


def _records(batch: Batch) -> Iterator[dict[str, str]]:
    rows = zip(*(column.to_pylist() for column in batch.values()), strict=True)
    return (dict(zip(batch, row, strict=True)) for row in rows)
