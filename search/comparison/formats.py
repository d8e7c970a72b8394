"""A table as Arrow, CSV or JSON for programs, and as HTML, Markdown or aligned text for people."""

import csv
import html
import io
import json
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from math import isfinite
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from rich.cells import cell_len

from search.comparison.grid import GAP, Column, Entry, Grid, Page, fit, one_line
from search.comparison.values import show
from search.terminal import inert

if TYPE_CHECKING:
    from jinja2 import Template

Columns = dict[str, list[Any]]

MOST_ROWS = 300

# An underscore between two letters is never emphasis, so names such as tara_tml stay readable.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")

_STYLES = {"": "", "best": "bold", "better": "blue", "worse": "dark_orange3", "muted": "dim"}

Piece = tuple[str, str]
"""Text and its rich style."""
_IN_IPYTHON = 120


def to_arrow(columns: Columns) -> pa.Table:
    """A column of lists, or of mixed kinds such as 5 and `all`, becomes text."""
    return pa.table({name: _array(_known(values)) for name, values in columns.items()})


def to_csv(columns: Columns) -> str:
    text = io.StringIO()
    rows = zip(*map(_known, columns.values()), strict=True)
    csv.writer(text, lineterminator="\n").writerows(map(_field, row) for row in [columns, *rows])
    return text.getvalue()


def to_json(columns: Columns) -> str:
    rows = zip(*map(_known, columns.values()), strict=True)
    objects = (json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False) for row in rows)
    return "[\n" + ",\n".join(objects) + "\n]\n"


def _known(values: list[Any]) -> list[Any]:
    return [None if isinstance(value, float) and not isfinite(value) else value for value in values]


def _array(values: list[Any]) -> pa.Array:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({int}, {bool}, {str}):
        return pa.array(values)
    if kinds <= {int, float}:
        return pa.array(values, pa.float64())
    return pa.array([None if value is None else show(value) for value in values], pa.string())


def _field(value: Any) -> Any:
    return value if value is None or type(value) in (int, float) else inert(show(value))


def to_html(page: Page) -> str:
    """It stands inside another page, such as a notebook's."""
    return template("comparison/templates/fragment.html").render(page=page)


@cache
def template(path: str) -> "Template":
    """By its path in `search`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("search", ".")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    jinja.globals["most_rows"] = MOST_ROWS
    return jinja.get_template(path)


def _escaped(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", html.escape(one_line(text), quote=False))


def to_markdown(page: Page) -> str:
    notes = "\n".join(f"- {_escaped(note)}" for note in page.footer)
    return "\n\n".join([*map(_markdown_grid, page.grids), notes, *map(_escaped, page.answer)]).rstrip() + "\n"


def _markdown_grid(grid: Grid) -> str:
    rows = [
        [_escaped(", ".join(filter(None, [column.above, column.title]))) for column in grid.columns],
        ["---:" if column.numeric else "---" for column in grid.columns],
        *([_markdown_entry(entry) for entry in row] for row in grid.rows),
    ]
    return f"**{_escaped(grid.title).strip()}**\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _markdown_entry(entry: Entry) -> str:
    text = f"**{_escaped(entry.text)}**" if entry.style == "best" else _escaped(entry.text)
    return f"{text} {_escaped(entry.marks)}".rstrip()


def terminal_lines(page: Page, width: int) -> Iterator[list[Piece]]:
    """Aligned text. A grid that is too wide is narrowed or split, so no number is ever cut."""
    for grid in page.grids:
        for part in fit(grid, width):
            yield from ([(line, "bold")] for line in textwrap.wrap(one_line(part.title), width))
            yield []
            yield from _terminal_grid(part)
            yield []
    yield from _paragraphs(page.footer, width, "dim")
    if page.answer:
        yield []
        yield from _paragraphs(page.answer, width, "")


def _paragraphs(texts: list[str], width: int, style: str) -> Iterator[list[Piece]]:
    for text in texts:
        wrapped = textwrap.wrap(one_line(text), width, subsequent_indent="  ", break_on_hyphens=False)
        yield from ([(line, style)] for line in wrapped)


def to_terminal(page: Page, width: int) -> str:
    text = "\n".join("".join(text for text, _ in line).rstrip() for line in terminal_lines(page, width))
    return text.rstrip() + "\n"


def pretty(page: Page, printer: Any) -> None:
    """For `_repr_pretty_`: what IPython shows where it has no HTML."""
    printer.text(to_terminal(page, _IN_IPYTHON).rstrip())


def _terminal_grid(grid: Grid) -> Iterator[list[Piece]]:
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
