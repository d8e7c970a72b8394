"""Excel workbooks, with each cell as the sheet shows it."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from data_prep import limits
from data_prep.errors import DataError
from data_prep.formats import grid, streams
from data_prep.formats.cells import Batch
from data_prep.names import choices, fold, listed
from data_prep.notes import Notes
from data_prep.spec import DataSpec

Sheet = Callable[[], Iterable[list[str]]]
"""Gives a sheet's rows from the top, each time it is called."""

LARGE_BYTES = 10 * 2**20
_PADDED_STYLE = re.compile(rb'formatCode="0[0.]+"|<(\w+:)?xf [^>]*numFmtId="2"')


def read(path: Path, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    source = streams.seekable(path)
    with zipfile.ZipFile(source) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise DataError("it is a zip archive but no xlsx workbook; unpack it, or save it as xlsx or CSV")
        size = sum(member.file_size for member in archive.infolist())
        limits.check(size, limits.DOCUMENT_BYTES, "bytes")
        padded = "xl/styles.xml" in archive.namelist() and _PADDED_STYLE.search(archive.read("xl/styles.xml"))
    # Given a path, both libraries go by the extension.
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source.getvalue()) as stream:
        # calamine is far quicker, but blind to the formats that show 1.1 as 1.10.
        sheets = _plain_sheets(stream) if size > LARGE_BYTES and not padded else _formatted_sheets(stream)
        yield from grid.read(_rows(_choose(sheets, path, spec, notes), spec), path.name, spec, notes)


def _formatted_sheets(stream: IO[bytes]) -> dict[str, Sheet]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def rows(sheet: Any) -> Iterator[list[str]]:
        # Some programs write a wrong size into the sheet, and openpyxl would stop there.
        sheet.reset_dimensions()
        for row in sheet.iter_rows():
            yield ["" if c.data_type == "e" else unescape(_shown(c.value, c.number_format)) for c in row]

    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"it is a damaged workbook ({error})") from None
    return {sheet.title: partial(rows, sheet) for sheet in book.worksheets}


def _plain_sheets(stream: IO[bytes]) -> dict[str, Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    def rows(sheet: Any) -> Iterator[list[str]]:
        margin = [""] * sheet.start[1]
        return (margin + [_shown(value) for value in row] for row in sheet.iter_rows())

    try:
        book = CalamineWorkbook.from_filelike(stream)
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    except CalamineError as error:
        raise DataError(f"it is a damaged workbook ({error})") from None
    return {name: partial(rows, sheet) for name, sheet in sheets.items() if sheet.start is not None}


def _choose(sheets: dict[str, Sheet], path: Path, spec: DataSpec, notes: Notes) -> Sheet:
    if spec.sheet is not None:
        for title, sheet in sheets.items():
            if fold(title) == fold(spec.sheet):
                return sheet
        raise DataError(f"there is no sheet {spec.sheet!r}. {choices(spec.sheet, sheets)}")
    heads = {title: [cells for _, cells in islice(_rows(sheet, spec), 50)] for title, sheet in sheets.items()}
    filled = [title for title in sheets if heads[title]]
    headed = [title for title in filled if grid.named_header(heads[title], spec) is not None]
    tables = [title for title in filled if sum(len(row) > 1 for row in heads[title]) > 3]
    likely = headed or tables or filled
    if not likely:
        raise DataError("it holds no rows")
    if len(likely) > 1:
        raise DataError(f"the sheets {listed(likely)} all hold rows; set `sheet` to one")
    if len(filled) > 1:
        notes.add(f"Of the sheets in {path.name}, only {likely[0]!r} was read; `sheet` picks another.")
    return sheets[likely[0]]


def _rows(sheet: Sheet, spec: DataSpec) -> Iterator[grid.Row]:
    """Rows as wide as the widest so far. An empty row is an empty text only in a sheet of one column."""
    width = 0
    for number, cells in islice(enumerate(sheet(), 1), spec.skip or 0, None):
        while cells and not cells[-1]:
            cells.pop()
        width = max(width, len(cells))
        if cells or width == 1:
            yield number, cells + [""] * (width - len(cells))


def _shown(value: Any, number_format: str | None = None) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        if digits := re.fullmatch(r"0+(?:\.(0+))?", number_format or ""):
            padded = f"{value:0{len(digits[0])}.{len(digits[1] or '')}f}"
            if float(padded) == value:
                return padded
        return str(value).removesuffix(".0")
    return "" if value is None else str(value).removesuffix(" 00:00:00")
