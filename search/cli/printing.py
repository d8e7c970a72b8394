"""Plain text that several commands print."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from enum import StrEnum
from shutil import get_terminal_size
from typing import Any

from search.terminal import printable, printable_json, show


class Format(StrEnum):
    terminal = "terminal"
    json = "json"


def print_json(result: Any) -> None:
    show(printable_json(json.dumps(result, default=asdict, indent=2, ensure_ascii=False)))


def print_wrapped(line: str, indent: int = 0) -> None:
    width = max(get_terminal_size().columns, 60)
    margin = " " * indent
    lines = textwrap.wrap(
        printable(line), width, initial_indent=margin, subsequent_indent=margin + "  ", break_long_words=False
    )
    show("\n".join(lines))


def print_columns(rows: Sequence[Sequence[object]]) -> None:
    show("\n".join(in_columns(rows)))


def in_columns(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """The first column is set left, and the others right."""
    texts = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for first, *others in texts:
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))
        yield "  ".join([first.ljust(widths[0]), *cells]).rstrip()
