"""GitHub's Markdown."""

import html
import re

from search.comparison.grid import Entry, Grid, Page, one_line

# An underscore between two letters is never emphasis, so names such as tara_tml stay readable.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", html.escape(one_line(text), quote=False))


def render(page: Page) -> str:
    notes = "\n".join(f"- {escape(note)}" for note in page.footer)
    return "\n\n".join([*map(_grid, page.grids), notes, *map(escape, page.answer)]).rstrip() + "\n"


def _grid(grid: Grid) -> str:
    rows = [
        [escape(", ".join(filter(None, [column.above, column.title]))) for column in grid.columns],
        ["---:" if column.numeric else "---" for column in grid.columns],
        *([_entry(entry) for entry in row] for row in grid.rows),
    ]
    return f"**{escape(grid.title).strip()}**\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _entry(entry: Entry) -> str:
    text = f"**{escape(entry.text)}**" if entry.style == "best" else escape(entry.text)
    return f"{text} {escape(entry.marks)}".rstrip()
