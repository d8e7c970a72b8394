"""`table` environments that need only the booktabs package."""

import re
from dataclasses import replace

from search.comparison.formats.fitting import parted, tidied
from search.comparison.grid import BEST, BETTER, ROWS, TIED, UNFINISHED, WORSE, Entry, Grid, Page, one_line

_CHARACTERS_ON_A_PAGE = 100
_ROWS_ON_A_PAGE = 40
_NAMED = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    ROWS: "dag",
    UNFINISHED: "ddag",
}
_SYMBOLS = {BETTER: r"\uparrow", WORSE: r"\downarrow", "±": r"\pm"}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"\\{name}{{}}" for character, name in _NAMED.items()}
    | {character: f"${symbol}$" for character, symbol in _SYMBOLS.items()}
    # At the start of a row, [ and * would be read as options of the line break before it.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {"–": "--", "−": "$-$"}
)
_MARKS = {**_SYMBOLS, BEST: "*", TIED: r"\sim", ROWS: r"\dagger", UNFINISHED: r"\ddagger"}


def escape(text: str) -> str:
    # Braces keep the user's hyphens from joining into a dash.
    return "-{}".join(part.translate(_ESCAPES) for part in re.split("-(?=-)", one_line(text)))


def render(page: Page) -> str:
    width = _CHARACTERS_ON_A_PAGE
    parts = [part for grid in page.grids for part in parted(tidied(grid, width), width)]
    grids = [short for part in parts for narrow in part.split(width) for short in _pages(narrow)]
    tables = [_table(grid, page.notes if grid is grids[-1] else []) for grid in grids]
    return "\n".join(["% Needs \\usepackage{booktabs}", *tables])


def _pages(grid: Grid) -> list[Grid]:
    parts = []
    for start in range(0, max(len(grid.rows), 1), _ROWS_ON_A_PAGE):
        stop = start + _ROWS_ON_A_PAGE
        keys, values = (
            [replace(column, entries=column.entries[start:stop]) for column in columns]
            for columns in (grid.keys, grid.values)
        )
        title = f"{grid.title} (continued)" if start else grid.title
        parts.append(Grid(title, keys, values, frozenset(row - start for row in grid.breaks if row > start)))
    return parts


def _table(grid: Grid, notes: list[str]) -> str:
    alignment = "".join("r" if column.numeric and not column.marks_width else "l" for column in grid.columns)
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape(grid.title)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_spans(grid),
        _row([escape(column.title) for column in grid.columns]),
        r"\midrule",
    ]
    for number, row in enumerate(grid.rows):
        lines += [r"\addlinespace"] * (number in grid.breaks)
        entries = zip(row, grid.columns, strict=True)
        lines.append(_row([_entry(entry, column.numeric) for entry, column in entries]))
    lines += [r"\bottomrule", r"\end{tabular}"]
    if notes:
        text = escape(" ".join(notes)).replace(escape(f"{TIED} cannot"), r"$\sim$ cannot")
        lines += [r"\par\smallskip", rf"\parbox{{\linewidth}}{{\scriptsize {text}}}"]
    return "\n".join([*lines, r"\end{table}", ""])


def _spans(grid: Grid) -> list[str]:
    headings, rules, start = [], "", 1
    for above, count in grid.spans:
        headings.append(rf"\multicolumn{{{count}}}{{c}}{{{escape(above)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + count - 1}}}" if above else ""
        start += count
    return [_row(headings), rules] if headings else []


def _row(texts: list[str]) -> str:
    return " & ".join(texts) + r" \\"


def _entry(entry: Entry, numeric: bool) -> str:
    text = re.sub(r"^-(?=\d)", "$-$", escape(entry.value)) if numeric else escape(entry.value)
    if entry.style == "best":
        text = rf"\textbf{{{text}}}"
    if entry.spread:
        text += rf"\,{{\scriptsize$\pm${escape(entry.spread)}}}"
    if entry.marks:
        text += "$^{" + "".join(f"{{{_MARKS.get(mark, mark)}}}" for mark in entry.marks) + "}$"
    return text
