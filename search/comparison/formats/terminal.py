"""Aligned text. A grid that is too wide is narrowed or split, so no number is ever cut."""

import textwrap
from collections.abc import Iterator
from typing import Any

from rich.cells import cell_len

from search.comparison.formats.fitting import fit
from search.comparison.grid import GAP, Column, Grid, Page, one_line

_STYLES = {"": "", "best": "bold", "better": "blue", "worse": "dark_orange3", "muted": "dim"}

Piece = tuple[str, str]
"""Text and its rich style."""
_IN_IPYTHON = 120


def lines(page: Page, width: int) -> Iterator[list[Piece]]:
    for grid in page.grids:
        for part in fit(grid, width):
            yield from ([(line, "bold")] for line in textwrap.wrap(one_line(part.title), width))
            yield []
            yield from _grid(part)
            yield []
    yield from _paragraphs(page.footer, width, "dim")
    if page.answer:
        yield []
        yield from _paragraphs(page.answer, width, "")


def _paragraphs(texts: list[str], width: int, style: str) -> Iterator[list[Piece]]:
    for text in texts:
        wrapped = textwrap.wrap(one_line(text), width, subsequent_indent="  ", break_on_hyphens=False)
        yield from ([(line, style)] for line in wrapped)


def render(page: Page, width: int) -> str:
    text = "\n".join("".join(text for text, _ in line).rstrip() for line in lines(page, width))
    return text.rstrip() + "\n"


def pretty(page: Page, printer: Any) -> None:
    """For `_repr_pretty_`: what IPython shows where it has no HTML."""
    printer.text(render(page, _IN_IPYTHON).rstrip())


def _grid(grid: Grid) -> Iterator[list[Piece]]:
    widths, gap = grid.widths, " " * GAP
    if grid.spans:
        left, headings = iter(widths), []
        for above, count in grid.spans:
            room = sum(next(left) + GAP for _ in range(count)) - GAP
            headings.append(_pad(one_line(above), room, right=False))
        yield [(gap.join(headings), "bold")]
    sized = list(zip(grid.columns, widths, strict=True))
    yield [(gap.join(_heading(column, width) for column, width in sized), "bold")]
    yield [(gap.join("─" * width for width in widths), "dim")]
    bodies = [_body(column, width) for column, width in sized]
    for number, row in enumerate(zip(*bodies, strict=True)):
        if number in grid.breaks:
            yield []
        if number in grid.headings:
            yield [(one_line(grid.headings[number]), "underline")]
        yield [*((text + gap, style) for text, style in row[:-1]), (row[-1][0].rstrip(), row[-1][1])]


def _heading(column: Column, width: int) -> str:
    title = _pad(one_line(column.title), width - column.marks_width, right=column.numeric)
    return _pad(title, width, right=False)


def _body(column: Column, width: int) -> list[Piece]:
    gutter = column.marks_width
    return [
        (
            _pad(entry.text, width - gutter, right=column.numeric) + f" {entry.marks}".ljust(gutter)[:gutter],
            _STYLES[entry.style],
        )
        for entry in column.entries
    ]


def _pad(text: str, width: int, right: bool) -> str:
    spaces = " " * (width - cell_len(text))
    return spaces + text if right else text + spaces
