"""JSON and JSON Lines, in the shapes that people, pandas and benchmarks give them. Numbers stay as typed."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from data_prep import limits
from data_prep.errors import DataError
from data_prep.formats import cells, exports, grid, streams
from data_prep.formats.cells import JSON, Batch, as_list, cell, flat
from data_prep.names import SPLITS, fold, listed, split_in
from data_prep.notes import Notes
from data_prep.spec import DataSpec

_COLUMN_KEYS = {"x": "text", "queries": "text", "y": "label", "classes": "label", "categories": "label"}


def read(path: Path, encoding: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    records = _records(path, encoding, spec, notes)
    first = list(islice(records, 1))
    records = chain(first, records)
    if first and isinstance(first[0], list) and any(isinstance(value, dict) for value in first[0]):
        # The keys of a mapping name columns, as in spaCy's pairs of a text and {"cats": ...}.
        records = ({str(n): value for n, value in enumerate(cells.as_list(row), 1)} for row in records)
    elif first and isinstance(first[0], list):
        rows = ([cells.cell(value) for value in cells.as_list(row)] or [""] for row in records)
        return grid.read(enumerate(rows, 1), path.name, spec, notes)
    return exports.of_records(records, path.name, spec, notes)


def _records(path: Path, encoding: str, spec: DataSpec, notes: Notes) -> Iterator[Any]:
    lines = streams.lines(path, encoding, limits.DOCUMENT_BYTES)
    lines = (line for line in islice(lines, spec.skip or 0, None) if line[1].strip())
    head = list(islice(lines, 2))
    if len(head) == 2 and _is_whole(head[0][1]):
        for number, text in chain(head, lines):
            yield _parse(text, number)
        return
    del head
    document = b"".join(streams.blocks(path, limits.DOCUMENT_BYTES)).decode(encoding).removeprefix("\ufeff")
    parsed = _parse(document.split("\n", spec.skip or 0)[-1], 1 + (spec.skip or 0))
    yield from _in_document(parsed, path.name, spec, notes)


def _is_whole(text: str) -> bool:
    try:
        _parse(text, 1)
    except DataError:
        return False
    return True


def _parse(text: str, line: int) -> Any:
    try:
        return JSON.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise DataError(f"it is not valid JSON at {place}: {_cause(error)}") from None
    except RecursionError:
        limits.check(limits.NESTING + 1, limits.NESTING, "levels of nesting")


def _cause(error: json.JSONDecodeError) -> str:
    before = error.doc[max(error.pos - 200, 0) : error.pos].rstrip()
    rest = error.doc[error.pos : error.pos + 50].split("\n")[0]
    if rest.startswith(("```", "//", "/*", "#")):
        return f"{listed([rest])} is a comment or a code fence; remove it"
    if before.endswith(",") and rest.startswith(("]", "}")):
        return f"a comma stands before the closing {rest[0]}; remove it"
    return error.msg


def _in_document(document: Any, name: str, spec: DataSpec, notes: Notes) -> Iterable[Any]:
    for key in spec.records.split(".") if spec.records else ():
        if not isinstance(document, dict) or key not in document:
            raise DataError(f"`records` names {spec.records!r}, but there is no key {key!r}")
        document = document[key]
    if isinstance(document, dict) and _is_keyed_by_split(document := _under_splits(document, spec)):
        return _of_splits(document, name, spec, notes)
    return _unwrap(document, spec)


def _under_splits(document: dict[str, Any], spec: DataSpec) -> dict[str, Any]:
    """Keys such as `train_data`, or `train_texts` with `train_labels`, become the plain split."""
    parts: dict[str, dict[str, Any]] = {}
    for key, value in document.items():
        if split := split_in(key):
            words = (word for word in re.split("[^a-z]+", key.lower()) if not split_in(word))
            parts.setdefault(split, {})["_".join(words)] = value
    rest = {key: value for key, value in document.items() if not split_in(key)}
    if len(parts) < 2 or any(fold(key) in SPLITS for key in document):
        return document
    if all(_as_columns(own, spec) for own in parts.values()):
        return rest | parts
    if len(parts) + len(rest) == len(document) and all(_is_table(*own.values()) for own in parts.values()):
        return rest | {split: rows for split, own in parts.items() for rows in own.values()}
    return document


def _as_columns(lists: dict[str, Any], spec: DataSpec) -> list[dict[str, Any]]:
    """The rows of lists of one length, if one has a column's name, such as `y` or `sentences`."""
    names = [_COLUMN_KEYS.get(fold(key), key) for key in lists]
    lengths = {len(own) if isinstance(own, list) else 0 for own in lists.values()}
    known = {name + plural for name in (*grid.header_names(spec), "_server_id") for plural in ("", "s")}
    if len(set(names)) < max(len(names), 2) or lengths == {0} or len(lengths) > 1:
        return []
    rows = zip(*lists.values(), strict=True) if known.intersection(map(fold, names)) else ()
    return [dict(zip(names, row, strict=True)) for row in rows]


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _is_keyed_by_split(document: dict[str, Any]) -> bool:
    """Lists of texts under `train` and `test` are those of two classes, not of two splits."""
    tables = {key: value for key, value in document.items() if _is_table(value)}
    if tables and all(fold(key) in SPLITS and isinstance(rows[0], dict) for key, rows in tables.items()):
        return True
    return sum(fold(key) in SPLITS and _may_hold_rows(value) for key, value in document.items()) > 1


def _may_hold_rows(value: Any) -> bool:
    if isinstance(value, dict):
        return any(isinstance(inner, dict | list) for inner in value.values())
    return _is_table(value)


def _of_splits(document: dict[str, Any], name: str, spec: DataSpec, notes: Notes) -> Iterator[dict[str, Any]]:
    """Each split's rows, with a column `split`. A key such as `oos_test` joins in if its rows are new."""
    keys = [key for key, value in document.items() if _may_hold_rows(value)]
    rows = {key: _keyed(_unwrap(document[key], spec), spec) for key in keys if split_in(key)}
    if further := [key for key in rows if fold(key) not in SPLITS]:
        known = {value for key in rows.keys() - further for value in _values(rows[key])}
        # Rows that share a text or a label with the splits may be an edited copy of them.
        rows = {key: own for key, own in rows.items() if key not in further or known.isdisjoint(_values(own))}
    if joined := [key for key in further if key in rows]:
        notes.add(
            f"The rows under {listed(joined)} of {name} have labels of their own, and join their splits."
        )
    if unread := [key for key in document if key not in rows and (key in keys or fold(key) in SPLITS)]:
        notes.add(f"Keys of {name} that were not read (see `records`): {listed(unread)}.")
    for key, own in rows.items():
        yield from ({**row, "split": split_in(key)} for row in own)


def _keyed(rows: Iterable[Any], spec: DataSpec) -> list[dict[str, Any]]:
    """Rows that are lists of cells go by their header if they have one, and else by number."""
    rows = list(rows)
    header: list[str] = []
    if rows and isinstance(rows[0], list):
        top = [[cell(value) for value in as_list(row)] for row in rows[: grid.SAMPLE_ROWS]]
        if spec.header or (spec.header is None and grid.named_header(top, spec) == 0):
            header, rows = top[0], rows[1:]
    return [
        {key: value for key, value in row.items() if fold(key) != "split"}
        if isinstance(row, dict)
        else {header[n] if n < len(header) else str(n + 1): value for n, value in enumerate(as_list(row))}
        for row in rows
    ]


def _values(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    return (value for row in rows for value in flat(row).values() if value)


def _unwrap(document: Any, spec: DataSpec) -> Iterable[Any]:
    if not isinstance(document, dict):
        return as_list(document)
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if {"columns", "data"} <= lists.keys():
        names = [cell(name) for name in lists["columns"]]
        return (dict(zip(names, as_list(row), strict=False)) for row in lists["data"])
    tables = {key: value for key, value in lists.items() if _is_table(value)}
    known = grid.header_names(spec)
    named = [value for key, value in document.items() if fold(key) in known]
    if any(isinstance(value, str) for value in named) and not tables:
        return [document]
    if rows := _as_columns(document, spec):
        return rows
    if len(tables) > 1:
        raise DataError(f"{listed(tables)} all hold rows; set `records` to one of them")
    if tables or len(lists) == 1:
        return next(iter((tables or lists).values()))
    if len(lists) == len(document):
        return ({"text": text, "label": label} for label, texts in lists.items() for text in texts)
    if all(isinstance(value, dict) for value in document.values()):
        first = next(iter(document.values()))
        if not named and not all(key.isdigit() for key in first):
            return document.values()
        index = dict.fromkeys(key for column in document.values() for key in column)
        return ({name: column.get(key) for name, column in document.items()} for key in index)
    return [document]
