"""Sizes beyond which input is refused. Each is far above real use."""

from data_prep.errors import DataError

FILE_BYTES = 8 * 2**30
"""Of one file, after unpacking."""
DOCUMENT_BYTES = 2**30
"""Of a JSON document or a workbook after unpacking, which cannot be read piece by piece."""
CELL_CHARACTERS = 10_000_000
"""Of one cell, and of one line of a text file."""
ROWS = 50_000_000
"""Of one file. In a text file, lines count."""
COLUMNS = 10_000
NESTING = 32
CLASSES = 10_000
MARKS = 200_000_000
"""Rows times classes, under `several_labels: multi`."""


def check(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise DataError(f"found more than the limit of {limit:,} {unit}")
