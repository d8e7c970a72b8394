"""JSON and JSON Lines. Numbers stay as typed."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from data_prep import limits, literals
from data_prep.errors import DataError
from data_prep.formats import cells, documents, exports, grid, streams
from data_prep.formats.batch import Batch
from data_prep.names import listed
from data_prep.notes import Notes
from data_prep.spec import DataSpec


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
    yield from documents.records(parsed, path.name, spec, notes)


def _is_whole(text: str) -> bool:
    try:
        _parse(text, 1)
    except DataError:
        return False
    return True


def _parse(text: str, line: int) -> Any:
    try:
        return literals.JSON.decode(text)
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
