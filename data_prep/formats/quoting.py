"""Lines of separated text to rows of cells, with CSV's quoting and with people's stray quotes."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from data_prep import limits
from data_prep.errors import DataError
from data_prep.formats.grid import Row
from data_prep.notes import Notes

Line = tuple[int, str]

_MOST_CELLS = 20
"""With line breaks in them, in one row, while the table's width is not yet known."""
_MOST_BARE_QUOTES = 1000
"""In one line. The search for a cell's end starts anew at each."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: bool = True
    width: int | None = None
    labels: frozenset[tuple[int, str]] = frozenset()
    """Columns and their recurring values. They expose rows that a stray quote has swallowed."""


def rows(lines: Iterator[Line], dialect: Dialect, name: str, notes: Notes) -> Iterator[Row]:
    """Blank lines are passed over, except in a table of one column, where they are empty cells."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARACTERS))
    again: deque[Line] = deque()

    def continued(taken: list[Line]) -> Iterator[str]:
        yield taken[0][1] + "\n"
        closed = 0
        # Lines that each close one quote and open the next would be scanned to the end again and again.
        while closed <= (dialect.width or _MOST_CELLS) and (
            following := again.popleft() if again else next(lines, None)
        ):
            taken.append(following)
            closed += '"' in following[1].replace('""', "")
            yield following[1] + "\n"

    while line := (again.popleft() if again else next(lines, None)):
        number, text = line
        if not dialect.quoting or '"' not in text:
            if dialect.separator in text or text.strip() or dialect.width == 1:
                yield number, text.split(dialect.separator)
            continue
        taken = [line]
        cells = _strictly(continued(taken), dialect, number)
        if cells is None and _unpadded(taken[-1][1], dialect) != taken[-1][1]:
            again.extendleft(reversed(taken[1:]))
            taken = [line]
            cells = _strictly((_unpadded(part, dialect) for part in continued(taken)), dialect, number)
        if cells is not None and (len(taken) == 1 or _is_one_row(taken, cells, dialect)):
            yield number, cells
            continue
        again.extendleft(reversed(taken[1:]))
        notes.tally("Lines with stray quotes, each read as one row", f"{name}:{number}")
        yield number, _loosely(text, dialect)


def _strictly(lines: Iterator[str], dialect: Dialect, number: int) -> list[str] | None:
    try:
        return next(csv.reader(lines, delimiter=dialect.separator, strict=True, skipinitialspace=True))
    except csv.Error as error:
        if "field limit" in str(error):
            raise DataError(
                f"the cell that opens on line {number} is longer than the limit of "
                f"{limits.CELL_CHARACTERS:,} characters; if its quote is a stray one, set `quoting` to false"
            ) from None
        return None


def _unpadded(text: str, dialect: Dialect) -> str:
    """Without the spaces after closing quotes, which `csv` refuses."""
    return re.sub(rf'("")|(") ++(?={re.escape(dialect.separator)}|$)', r"\1\2", text)


def _is_one_row(taken: list[Line], cells: list[str], dialect: Dialect) -> bool:
    """Whether lines that quotes hold together are a row with line breaks, not rows between stray quotes."""
    ends = [text.split(dialect.separator) for _, text in (taken[0], taken[-1])]
    if any(len(end) != dialect.width for end in ends):
        return True
    if all(any((column, cell.strip()) in dialect.labels for column, cell in enumerate(end)) for end in ends):
        raise DataError(
            f"lines {taken[0][0]} to {taken[-1][0]} may be one text in quotes, or rows with stray quotes; "
            "set `quoting` to true for the first, or to false for the second"
        )
    return len(cells) >= len(ends[0])


def _loosely(text: str, dialect: Dialect) -> list[str]:
    """Reads a line that breaks CSV's rules, in the first way that gives the table's width."""
    mark = re.escape(dialect.separator)
    readings = []
    # Quotes inside a quoted cell: escaped by backslashes, doubled, or bare.
    escaped, doubled = r'(?:[^"\\]|\\.)*+', r'(?:[^"]|"")*+'
    anything = r".{0,20000}" if text.count('"') <= _MOST_BARE_QUOTES else doubled
    for inside in (escaped if '\\"' in text else doubled, doubled, anything):
        cell = re.compile(rf'(?:^|{mark})(?: *"({inside})" *(?={mark}|$)|([^{mark}]*))')
        found = cell.findall(f" {text}" if text.startswith(dialect.separator) else text)
        escape = '\\"' if "\\" in inside else '""'
        readings.append([quoted.replace(escape, '"') or bare for quoted, bare in found])
    readings.append(text.split(dialect.separator))
    return next((cells for cells in readings if len(cells) == dialect.width), readings[1])
