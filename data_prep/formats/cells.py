"""What every reader yields: batches of rows, with each cell as the text typed.

A record's nested keys are joined by dots. A cell may spell a list or a mapping, as JSON, Python and NumPy do.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import pyarrow as pa

from data_prep import arrays, limits
from data_prep.names import fold

Batch = dict[str, pa.LargeStringArray]
"""Columns by folded name, or by number from 1 where there is no header. A missing cell is empty."""

LIST_JOINER = "\x1f"
"""Stands between the items of a cell that held a list."""

_key = lru_cache(maxsize=1024)(fold)
JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None, strict=False)
"""Numbers stay as typed."""

_LONGEST_LITERAL = 1_000_000
_WORDS = {"true": True, "false": False, "null": None, "nan": None, "True_": True, "False_": False}
_ITEM = re.compile(
    r"""(?:(?P<number>-?\d[\d.]*(?:e[-+]?\d+)?)|'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\w.]+|[)\]}])"""
    r"""(?P<gap>\s+(?=[-\w'"\[({]))?"""
)


@dataclass(frozen=True)
class Table:
    """All rows of one source."""

    name: str
    columns: Batch

    @classmethod
    def gather(cls, name: str, batches: Iterable[Batch]) -> "Table":
        held = list(batches)
        columns = {}
        for column in dict.fromkeys(column for batch in held for column in batch):
            parts = [batch[column] if column in batch else arrays.repeat("", size(batch)) for batch in held]
            columns[column] = arrays.join(parts)
        return cls(name, columns)

    def __len__(self) -> int:
        return size(self.columns)

    @property
    def headed(self) -> bool:
        return not all(name.isdigit() for name in self.columns)


def size(batch: Batch) -> int:
    return len(next(iter(batch.values()), ()))


def column_names(header: Iterable[str]) -> list[str]:
    """Folds a header's names, and makes them distinct."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = fold(cell) or str(number)
        names[f"{name} ({number})" if name in names else name] = None
    limits.check(len(names), limits.COLUMNS, "columns")
    return list(names)


def batches(records: Iterable[Any]) -> Iterator[Batch]:
    records = iter(records)
    while batch := [flat(record) for record in islice(records, arrays.BATCH_ROWS)]:
        names = dict.fromkeys(name for record in batch for name in record) or {"text": None}
        limits.check(len(names), limits.COLUMNS, "columns")
        yield {name: arrays.strings([record.get(name, "") for record in batch]) for name in names}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def flat(record: Any, prefix: str = "", depth: int = 1) -> dict[str, str]:
    if not isinstance(record, dict):
        return {"text": cell(record, depth)}
    limits.check(depth, limits.NESTING, "levels of nesting")
    cells = {}
    for key, value in record.items():
        name = prefix + _key(key)
        if value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
            # Each key makes a column, or an annotator's id would pass for one more label.
            keys = dict.fromkeys(own for item in value for own in item)
            value = {own: [item.get(own) for item in value] for own in keys}
        if isinstance(value, dict):
            cells.update(flat(value, name + ".", depth + 1))
        else:
            cells[f"{name} (2)" if name in cells else name] = cell(value, depth)
    return cells


def cell(value: Any, depth: int = 1) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        limits.check(depth + 1, limits.NESTING, "levels of nesting")
        return LIST_JOINER.join(
            cell(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)
        )
    return "" if value is None else str(value).lower()


def parsed(cell: Any) -> Any:
    """The list or mapping that a text spells, with its numbers as typed. Anything else stays as it is."""
    if (
        not isinstance(cell, str)
        or len(cell) > _LONGEST_LITERAL
        or not re.match(r"\s*([\[({]|set\(\))", cell)
    ):
        return cell
    for parse in (JSON.decode, _of_python):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = parse(cell)
            json.dumps(value, ensure_ascii=False).encode()  # Half of a character could not be stored.
            return value if isinstance(value, list | dict) else cell
    return cell


def _of_python(text: str) -> Any:
    if text.startswith("['") and not re.search(r'["\\]', text):
        with suppress(ValueError):  # Most are plain lists of words, and JSON reads those far sooner.
            return JSON.decode(text.replace("'", '"'))

    def mended(item: re.Match[str]) -> str:
        # NumPy writes no commas, and Python would join its strings into one.
        return (repr(item["number"]) if item["number"] else item[0]) + "," * bool(item["gap"])

    with warnings.catch_warnings(action="ignore"):
        return _literal(ast.parse(_ITEM.sub(mended, text.strip()), mode="eval").body)


def _literal(node: ast.expr | None) -> Any:
    """Unlike `ast.literal_eval`, this keeps a set's order, and looks inside `np.int64(3)`."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(word) | ast.Attribute(attr=word) if word in _WORDS:
            return _WORDS[word]
        case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.Call(ast.Name("set"), items):
            return list(map(_literal, items))
        case ast.Dict(keys, values):
            return {str(_literal(key)): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(ast.Attribute() | ast.Name("array"), [inner]):
            return _literal(inner)
    raise ValueError("no literal")
