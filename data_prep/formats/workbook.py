"""Excel workbooks, with each cell as the sheet shows it."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from data_prep import limits
from data_prep.errors import DataError
from data_prep.formats import grid, streams
from data_prep.formats.batch import Batch
from data_prep.names import choices, fold, listed
from data_prep.notes import Notes
from data_prep.spec import DataSpec


def read(path: Path, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    source = streams.seekable(path)
    with zipfile.ZipFile(source) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise DataError("it is a zip archive but no xlsx workbook; unpack it, or save it as xlsx or CSV")
        streams.check_size(sum(member.file_size for member in archive.infolist()), limits.DOCUMENT_BYTES)
    # Given a path, openpyxl goes by the extension.
    with source.open("rb") if isinstance(source, Path) else source as stream:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheet = _choose(book.worksheets, path, spec, notes)
        rows = ((number, [unescape(cell) for cell in cells]) for number, cells in _rows(sheet, spec))
        yield from grid.read(rows, path.name, spec, notes)


def _choose(sheets: list[Any], path: Path, spec: DataSpec, notes: Notes) -> Any:
    if spec.sheet is not None:
        for sheet in sheets:
            if fold(sheet.title) == fold(spec.sheet):
                return sheet
        raise DataError(f"there is no sheet {spec.sheet!r}. {choices(spec.sheet, (s.title for s in sheets))}")
    heads = {sheet: [cells for _, cells in islice(_rows(sheet, spec), 50)] for sheet in sheets}
    filled = [sheet for sheet in sheets if heads[sheet]]
    headed = [sheet for sheet in filled if grid.named_header(heads[sheet], spec) is not None]
    tables = [sheet for sheet in filled if sum(len(row) > 1 for row in heads[sheet]) > 3]
    likely = headed or tables or filled or sheets[:1]
    if len(likely) > 1:
        raise DataError(f"the sheets {listed(sheet.title for sheet in likely)} all hold rows; set `sheet`")
    if len(filled) > 1:
        notes.add(f"Of the sheets in {path.name}, only {likely[0].title!r} was read; `sheet` picks another.")
    return likely[0]


def _rows(sheet: Any, spec: DataSpec) -> Iterator[grid.Row]:
    # Some programs write a wrong size into the sheet, and openpyxl would stop there.
    sheet.reset_dimensions()
    width = 0
    for number, row in islice(enumerate(sheet.iter_rows(), 1), spec.skip or 0, None):
        cells = [_shown(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        width = max(width, len(cells))
        if cells or width == 1:
            yield number, cells + [""] * (width - len(cells))


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        if digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format):
            padded = f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
            if float(padded) == value:
                return padded
        return str(value).removesuffix(".0")
    return str(value)
