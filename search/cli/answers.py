"""What `predict`, `evaluate` and `rank` share: their arguments, and writing CSV as it comes."""

import csv
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from cluster.writing import Destination
from search.errors import StudyError
from search.spreadsheet import inert, inert_unless_id
from search.terminal import printable

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `export` wrote.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="Texts, in any format that `data` reads.")]
Text = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="The text column, or several. By default those of training."),
]
Encoding = Annotated[str | None, typer.Option(help="The file's encoding, if it is not found.")]
Separator = Annotated[str | None, typer.Option(help="The file's separator, if it is not found.")]
Header = Annotated[
    bool | None, typer.Option("--header/--no-header", help="Whether the first row is a header.")
]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
Skip = Annotated[int | None, typer.Option(help="Lines above the table.")]
Quoting = Annotated[bool | None, typer.Option("--quoting/--no-quoting", help="Whether quotes enclose cells.")]
Surplus = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column that holds the separator without quotes.")
]
Records = Annotated[
    str | None, typer.Option(metavar="KEY", help="The key of a JSON file that holds the rows.")
]
Device = Annotated[str | None, typer.Option(help="cpu or cuda. By default a GPU, if there is one.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Run the Python code in the model's folder.")]
To = Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")]


def destination(to: Path | None, model: Path, file: Path) -> Destination | None:
    from models.saved.folder import PARTS

    inputs = [file, *(model / part for part in PARTS)]
    return None if to is None else Destination(to, replace=True, inputs=inputs, error=StudyError)


def write_csv(names: Sequence[str], batches: Iterable[Any], to: Destination | None, kept: int = 0) -> None:
    if to is None:
        if isinstance(sys.stdout, TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8")
        try:
            _write(sys.stdout, names, batches, kept)
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    with to.making() as path, path.open("w", encoding="utf-8", newline="") as file:
        _write(file, names, batches, kept)


def _write(file: TextIO, names: Sequence[str], batches: Iterable[Any], kept: int) -> None:
    """The last `kept` columns are the user's own."""
    writer = csv.writer(file, lineterminator="\n")
    shown = printable if file.isatty() else str
    guards = [inert] * (len(names) - kept) + [inert_unless_id] * kept
    writer.writerow(inert(shown(name)) for name in names)
    for batch in batches:
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            writer.writerow(_field(value, shown, guard) for value, guard in zip(row, guards, strict=True))
        file.flush()


def _field(
    value: str | int | float | None, shown: Callable[[str], str], guard: Callable[[str], str]
) -> str | int | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.7g}"
    return guard(shown(value)) if isinstance(value, str) else value
