"""Formats for programs and spreadsheets: Arrow, CSV and JSON."""

import csv
import io
import json
from math import isfinite
from typing import Any

import pyarrow as pa

from search.comparison.values import show
from search.spreadsheet import inert

Columns = dict[str, list[Any]]


def to_arrow(columns: Columns) -> pa.Table:
    """A column of lists, or of mixed kinds such as 5 and `all`, becomes text."""
    return pa.table({name: _array(_known(values)) for name, values in columns.items()})


def to_csv(columns: Columns) -> str:
    text = io.StringIO()
    rows = zip(*map(_known, columns.values()), strict=True)
    csv.writer(text, lineterminator="\n").writerows(map(_field, row) for row in [columns, *rows])
    return text.getvalue()


def to_json(columns: Columns) -> str:
    rows = zip(*map(_known, columns.values()), strict=True)
    objects = (json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False) for row in rows)
    return "[\n" + ",\n".join(objects) + "\n]\n"


def _known(values: list[Any]) -> list[Any]:
    return [None if isinstance(value, float) and not isfinite(value) else value for value in values]


def _array(values: list[Any]) -> pa.Array:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({int}, {bool}, {str}):
        return pa.array(values)
    if kinds <= {int, float}:
        return pa.array(values, pa.float64())
    return pa.array([None if value is None else show(value) for value in values], pa.string())


def _field(value: Any) -> Any:
    return value if value is None or type(value) in (int, float) else inert(show(value))
