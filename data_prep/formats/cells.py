"""Records and their values to batches of text cells. Nested keys are joined by dots."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from data_prep import arrays, limits
from data_prep.formats.batch import LIST_JOINER, Batch
from data_prep.names import fold

_key = lru_cache(maxsize=1024)(fold)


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
