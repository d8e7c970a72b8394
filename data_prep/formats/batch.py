"""What every reader yields: some rows, with each cell as the text typed."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from data_prep import arrays, limits
from data_prep.names import fold

Batch = dict[str, pa.LargeStringArray]
"""Columns by folded name, or by number from 1 where there is no header. A missing cell is empty."""

LIST_JOINER = "\x1f"
"""Stands between the items of a cell that held a list."""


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
