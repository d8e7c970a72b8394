"""JSON and JSON Lines. Numbers stay as typed, and nested keys are joined by dots."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from data_prep import arrays, limits
from data_prep.errors import DataError
from data_prep.formats import grid, streams
from data_prep.formats.batch import LIST_JOINER, Batch, check_depth, check_width
from data_prep.names import SPLITS, fold, listed
from data_prep.notes import Notes
from data_prep.spec import DataSpec

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None, strict=False)
_key = lru_cache(maxsize=1024)(fold)


def read(path: Path, encoding: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    records = _records(path, encoding, spec)
    first = list(islice(records, 1))
    records = chain(first, records)
    if first and isinstance(first[0], list):
        rows = (
            (number, [_cell(value, 1) for value in _as_list(row)] or [""])
            for number, row in enumerate(records, 1)
        )
        yield from grid.read(rows, path.name, spec, notes)
        return
    while batch := [_flat(record) for record in islice(records, arrays.BATCH_ROWS)]:
        names = dict.fromkeys(name for record in batch for name in record) or {"text": None}
        check_width(len(names))
        yield {name: arrays.strings([record.get(name, "") for record in batch]) for name in names}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _records(path: Path, encoding: str, spec: DataSpec) -> Iterator[Any]:
    lines = ((number, text) for number, text in streams.lines(path, encoding, limits.DOCUMENT_BYTES))
    lines = (line for line in islice(lines, spec.skip or 0, None) if line[1].strip())
    head = list(islice(lines, 2))
    if len(head) == 2 and _is_whole(head[0][1]):
        for number, text in chain(head, lines):
            yield _parse(text, number)
        return
    del head
    document = b"".join(streams.blocks(path, limits.DOCUMENT_BYTES)).decode(encoding).removeprefix("\ufeff")
    yield from _unwrap(_parse(document.split("\n", spec.skip or 0)[-1], 1 + (spec.skip or 0)), spec)


def _is_whole(text: str) -> bool:
    try:
        _parse(text, 1)
    except DataError:
        return False
    return True


def _parse(text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise DataError(f"it is not valid JSON at {place}: {_cause(error)}") from None
    except RecursionError:
        check_depth(limits.NESTING + 1)


def _cause(error: json.JSONDecodeError) -> str:
    before = error.doc[max(error.pos - 200, 0) : error.pos].rstrip()
    rest = error.doc[error.pos : error.pos + 50].split("\n")[0]
    if rest.startswith(("```", "//", "/*", "#")):
        return f"{listed([rest])} is a comment or a code fence; remove it"
    if before.endswith(",") and rest.startswith(("]", "}")):
        return f"a comma stands before the closing {rest[0]}; remove it"
    return error.msg


def _unwrap(document: Any, spec: DataSpec) -> Iterable[Any]:
    """The records of a document, in any of the shapes that people and pandas give it."""
    for key in spec.records.split(".") if spec.records else ():
        if not isinstance(document, dict) or key not in document:
            raise DataError(f"`records` names {spec.records!r}, but there is no key {key!r}")
        document = document[key]
    if not isinstance(document, dict):
        return _as_list(document)
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if {"columns", "data"} <= lists.keys():
        names = [_cell(name, 1) for name in lists["columns"]]
        return (dict(zip(names, _as_list(row), strict=False)) for row in lists["data"])
    tables = {key: value for key, value in lists.items() if value and isinstance(value[0], dict | list)}
    known = grid.header_names(spec)
    named = [value for key, value in document.items() if fold(key) in known]
    if tables and all(fold(key) in SPLITS and isinstance(rows[0], dict) for key, rows in tables.items()):
        return ({**_flat(row), "split": key} for key, rows in tables.items() for row in rows)
    if any(isinstance(value, str) for value in named) and not tables:
        return [document]
    if named and len(lists) == len(document) > 1 and len({len(value) for value in lists.values()}) == 1:
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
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


def _flat(record: Any, prefix: str = "", depth: int = 1) -> dict[str, str]:
    if not isinstance(record, dict):
        return {"text": _cell(record, depth)}
    check_depth(depth)
    cells = {}
    for key, value in record.items():
        name = prefix + _key(key)
        if isinstance(value, dict):
            cells.update(_flat(value, name + ".", depth + 1))
        else:
            cells[f"{name} (2)" if name in cells else name] = _cell(value, depth)
    return cells


def _cell(value: Any, depth: int) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        check_depth(depth + 1)
        return LIST_JOINER.join(
            _cell(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)
        )
    return "" if value is None else str(value).lower()
