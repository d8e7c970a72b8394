"""Rows of cells, from separated text or a sheet, to named columns: finds the header and skips the rest."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median

from data_prep import arrays, limits
from data_prep.errors import DataError
from data_prep.formats.cells import Batch, column_names
from data_prep.names import LABEL_COLUMNS, TEXT_COLUMNS, fold, listed
from data_prep.notes import Notes
from data_prep.spec import DataSpec

Row = tuple[int, list[str]]
"""A line's number and its cells."""

SAMPLE_ROWS = 1000
_TITLE_ROWS = 30
_RULE = re.compile(r"[-=_`\s:+|]+")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


@dataclass(frozen=True)
class Heading:
    names: list[str]
    header: list[str] | None
    titles: int
    """How many rows stand above the header, or above the first row of data."""
    trailing: int
    """How many empty cells end every row, as where each line ends with the separator."""


def header_names(spec: DataSpec) -> set[str]:
    """The names that mark a row as a header."""
    typed = [*(spec.pair or spec.text or ()), *spec.label_columns(), spec.group, spec.split_column]
    usual = set().union(*TEXT_COLUMNS, *LABEL_COLUMNS)
    return usual | {fold(name) for name in typed if name and not name.isdigit()}


def named_header(rows: Sequence[list[str]], spec: DataSpec) -> int | None:
    """The first row near the top that names most known columns, if any does."""
    known = header_names(spec)
    several = sum(_filled(row) > 1 for row in rows) > len(rows) / 2
    scores = []
    for position, row in enumerate(rows[:_TITLE_ROWS]):
        named = [column for column, cell in enumerate(row) if fold(cell) in known]
        wordy = any(len(cell.split()) > 4 or _NUMBER.fullmatch(cell.strip()) for cell in row)
        if len(named) == 1 or (named and wordy and position):
            # A known word may well be a label, as "question" or "review" often is.
            below_data = any(_filled(above) >= _filled(row) for above in rows[:position])
            # One filled cell is a title, unless the other heads the index that pandas writes.
            is_title = several and _filled(row) < 2 and not (named == [1] and len(row) == len(rows[-1]) == 2)
            if wordy or below_data or is_title or _recurs(rows[position:], named[:1]):
                named = []
        scores.append(min(len(named), 2))
    return scores.index(max(scores)) if any(scores) else None


def find_heading(rows: Sequence[list[str]], spec: DataSpec) -> Heading:
    at = named_header(rows, spec) if spec.header is not False else None
    widths = Counter(len(row) for row in rows if _filled(row))
    width = max(widths, key=lambda count: (widths[count], count), default=1)
    limits.check(width, limits.COLUMNS, "columns")
    headed = at is not None
    if spec.skip is not None:
        headed = at == 0
        at = 0
    if at is None:
        full = (
            position
            for position, row in enumerate(rows[:_TITLE_ROWS])
            if _filled(row) > 1 and len(row) >= width - 1
        )
        at = next(full, 0)
    if spec.header is not None:
        headed = spec.header
    elif not headed and width > 1:
        headed = _opens_with_header(rows[at:])
        if headed and spec.skip is None and _words_over_numbers(rows[at + 1 :]):
            at += 1
    if not headed:
        # With no header to go by, a row of full width is data even if only one of its cells is filled.
        titles = next((position for position, row in enumerate(rows[:at]) if len(row) >= width), at)
        return Heading(column_names([""] * width), None, titles, _trailing(rows[titles:], width))
    header = rows[at]
    return Heading(
        column_names(header), [fold(cell) for cell in header], at, _trailing(rows[at:], len(header))
    )


def _trailing(rows: Sequence[list[str]], width: int) -> int:
    return width - max((_length(row) for row in rows if len(row) == width and _filled(row)), default=width)


def _length(row: list[str]) -> int:
    """Up to its last filled cell."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1].strip()), 0)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _recurs(rows: Sequence[list[str]], columns: Iterable[int]) -> bool:
    """Whether one of these cells of the first row stands lower in its column too, in a row that differs."""
    below = [row for row in rows[1:] if row != rows[0]]
    values = [(column, value) for column in columns if (value := fold(rows[0][column]))]
    return any(len(row) > column and fold(row[column]) == value for column, value in values for row in below)


def _cells_over_columns(rows: Sequence[list[str]]) -> list[tuple[str, list[str]]]:
    """Each cell of the first row, with the filled cells below it, where there are some."""
    pairs = (
        (cell.strip(), [row[column].strip() for row in rows[1:] if column < len(row) and row[column].strip()])
        for column, cell in enumerate(rows[0] if rows else ())
    )
    return [(cell, below) for cell, below in pairs if below]


def _words_over_numbers(rows: Sequence[list[str]]) -> bool:
    pairs = _cells_over_columns(rows)
    short = all(len(cell.split()) <= 3 and not _NUMBER.fullmatch(cell) for cell, _ in pairs)
    return short and any(
        cell and len(below) > 2 and all(map(_NUMBER.fullmatch, below)) for cell, below in pairs
    )


def _opens_with_header(rows: Sequence[list[str]]) -> bool:
    """Judges a first row that holds no known name by how it differs from the rows below."""
    first, pairs = rows[0], _cells_over_columns(rows)
    if (
        not pairs
        or any(_NUMBER.fullmatch(cell.strip()) for cell in first)
        or _recurs(rows, range(len(first)))
    ):
        return False
    if any(
        len(cell.split()) <= 3 < median(len(value.split()) for value in below)
        and not cell.endswith((".", "!", "?"))
        for cell, below in pairs
    ):
        return True
    # Words over numbers mark a header and a sentence marks data. With both or neither, the user must say.
    over_numbers = any(cell and all(map(_NUMBER.fullmatch, below)) for cell, below in pairs)
    if over_numbers != any(len(cell.split()) > 3 for cell in first):
        return over_numbers
    raise DataError(f"the first row ({listed(first)}) may be a header or data; set `header` to true or false")


def read(
    rows: Iterator[Row], name: str, spec: DataSpec, notes: Notes, separator: str = ""
) -> Iterator[Batch]:
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    heading = find_heading([cells for _, cells in sample], spec)
    if heading.header is not None and spec.header is None and not header_names(spec) & set(heading.header):
        notes.add(f"Taken for the header of {name} (see `header`): {listed(sample[heading.titles][1])}.")
    for number, cells in sample[: heading.titles]:
        if _filled(cells):
            title = listed([" ".join(cells).strip()])
            notes.tally("Title lines above the table, skipped (see `skip`)", f"{name}:{number}, {title}")
    body = chain(sample[heading.titles + (heading.header is not None) :], rows)
    fitted = _fit(body, heading, name, spec, notes, separator)
    while batch := list(islice(fitted, arrays.BATCH_ROWS)):
        yield dict(zip(heading.names, map(arrays.strings, zip(*batch, strict=True)), strict=True))


def _fit(
    rows: Iterator[Row], heading: Heading, name: str, spec: DataSpec, notes: Notes, separator: str
) -> Iterator[list[str]]:
    """Brings each row to the table's width."""
    width = len(heading.names)
    opening = heading.header[0] if heading.header and width > 1 else None
    for number, cells in rows:
        first = cells[0].strip()
        if first[:3] in ("---", "===", "___", "```") and width > 1 and _RULE.fullmatch("".join(cells)):
            notes.tally("Ruled lines, skipped", f"{name}:{number}")
        elif first.casefold() == opening and [fold(cell) for cell in cells] == heading.header:
            notes.tally("Repeats of the header, skipped", f"{name}:{number}")
        elif len(cells) == width:
            yield cells
        elif len(cells) < width:
            if separator:
                notes.tally("Lines with too few cells, filled up with empty ones", f"{name}:{number}")
            yield cells + [""] * (width - len(cells))
        elif _length(cells) <= width - (heading.trailing if separator else 0):
            yield cells[:width]
        elif spec.surplus is not None and separator:
            start = _surplus_column(spec.surplus, heading.names)
            cells = cells[: _length(cells) + heading.trailing]
            stop = start + len(cells) - width + 1
            yield [*cells[:start], separator.join(cells[start:stop]), *cells[stop:]]
        else:
            raise DataError(
                f"line {number} has {len(cells)} cells where the table has {width}. If a text holds the "
                f"separator {separator!r} without quotes, set `surplus` to its column "
                f"({listed(heading.names)}); or else set `separator`"
            )


def _surplus_column(typed: str, names: list[str]) -> int:
    if fold(typed) not in names:
        raise DataError(f"`surplus` names {typed!r}, but the columns are {listed(names)}")
    return names.index(fold(typed))
