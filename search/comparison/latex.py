"""Tables for a paper with one column or two. They need only the booktabs package."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from search.comparison import grid as marks
from search.comparison.grid import BEST, TIED, TIMES_100, Column, Entry, Grid, Page, for_paper, one_line

_COLUMN, _PAGE = 219.0, 345.0
"""In points: a column of ACL's style, and the text of a plain article. Other common styles are wider."""
_BETWEEN_COLUMNS = 8.0
_ROWS_ON_A_PAGE = 36
_NAMED = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}
_SYMBOLS = {
    marks.BETTER: r"\uparrow",
    marks.WORSE: r"\downarrow",
    marks.EQUIVALENT: r"\approx",
    marks.REVERSED: r"\updownarrow",
    marks.COLLAPSES: r"\dagger",
    marks.UNFINISHED: r"\ddagger",
    "±": r"\pm",
    "×": r"\times",
}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"\\{name}{{}}" for character, name in _NAMED.items()}
    | {character: f"${symbol}$" for character, symbol in _SYMBOLS.items()}
    # At the start of a row, [ and * would be read as options of the line break before it.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {"–": "--", "−": "$-$"}
)
_TYPE = {BEST: ("Bold", r"\textbf"), TIED: ("underlined", r"\underline")}
"""In a paper a star would be read as `significant`, so these two marks are shown by the type."""
_WIDTHS = (
    dict.fromkeys("iljI.,:;'!|[]", 2.7)
    | dict.fromkeys(" tfrs-()", 3.6)
    | dict.fromkeys("mwMW%@+−±<>=&#", 7.8)
)
"""Of Computer Modern at 9 points, which is wider than Times."""


def escape(text: str) -> str:
    # Braces keep the user's hyphens from joining into a dash.
    return "-{}".join(part.translate(_ESCAPES) for part in re.split("-(?=-)", one_line(text)))


def label_of(words: Iterable[str]) -> str:
    return "tab:" + "-".join(re.findall("[a-z0-9]+", " ".join(words).lower()))


def render(page: Page, label: str, caption: str | None = None) -> str:
    """`caption` replaces the first table's title. Further tables add -2, -3 and so on to `label`."""
    narrow = partial(_fits, _COLUMN)
    grids = [
        short
        for grid in page.grids
        for part in for_paper(grid, partial(_fits, _PAGE), narrow, _ROWS_ON_A_PAGE)
        for short in _pages(part)
    ]
    # What is for the author, and not for the paper's readers, stays in the source.
    comments = [one_line(note) for note in (*page.notes, *page.answer) if note not in page.caption]
    lines = [f"% {comment}" for comment in (r"Needs \usepackage{booktabs}", *comments)]
    for number, grid in enumerate(grids, 1):
        title = escape((caption if caption and number == 1 else grid.title).rstrip("."))
        explained = map(escape, page.caption) if number == 1 else [rf"Details as in Table~\ref{{{label}}}."]
        kind = "table" if narrow(grid) else "table*"
        lines += [
            rf"\begin{{{kind}}}[tp]",
            r"\centering",
            rf"\caption{{{' '.join([f'{title}.', *explained, _legend(page, grid)]).strip()}}}",
            rf"\label{{{label if number == 1 else f'{label}-{number}'}}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
            *_tabular(grid),
            rf"\end{{{kind}}}",
            "",
        ]
    return "\n".join(lines) + "\n" * (not grids)


def _legend(page: Page, grid: Grid) -> str:
    used = grid.marks
    if any(entry.style == "best" for column in grid.values for entry in column.entries):
        used.add(BEST)
    parts = [
        f"{_TYPE[mark][0] if mark in _TYPE else escape(mark)}: {escape(meaning)}"
        for mark, meaning in page.legend.items()
        if mark in used
    ]
    return "; ".join(parts) + "." * bool(parts)


def _pages(grid: Grid) -> list[Grid]:
    """Each page starts with the heading of the group that it is in."""
    parts = []
    for start in range(0, max(len(grid.rows), 1), _ROWS_ON_A_PAGE):
        stop = start + _ROWS_ON_A_PAGE
        keys, values = (
            [replace(column, entries=column.entries[start:stop]) for column in columns]
            for columns in (grid.keys, grid.values)
        )
        title = f"{grid.title} (continued)" if start else grid.title
        breaks = frozenset(row - start for row in grid.breaks if row > start)
        headings = {max(row - start, 0): name for row, name in sorted(grid.headings.items())}
        parts.append(Grid(title, keys, values, breaks, headings))
    return parts


def _fits(points: float, grid: Grid) -> bool:
    widths, total = iter(_width(column) + _BETWEEN_COLUMNS for column in grid.columns), 0.0
    for above, count in grid.spans or [("", len(grid.columns))]:
        total += max(sum(next(widths) for _ in range(count)), _points(above) + _BETWEEN_COLUMNS)
    return total - _BETWEEN_COLUMNS <= points


def _width(column: Column) -> float:
    entries = (
        _points(entry.value) * (1.15 if entry.style == "best" else 1)
        + (0.92 * _points(entry.spread) + 1.6 if entry.spread else 0)
        for entry in column.entries
    )
    return max(*map(_points, _title_lines(column)), max(entries, default=0) + _marks_points(column))


def _title_lines(column: Column) -> tuple[str, str]:
    """A scale stands below its metric, where it takes no width."""
    name, times, rest = column.title.partition(TIMES_100)
    return name, f"{times}{rest}".strip()


def _marks_points(column: Column) -> int:
    return 6 * max((len(_raised(entry)) for entry in column.entries), default=0)


def _points(text: str) -> float:
    return sum(_WIDTHS.get(letter, 7.0 if letter.isupper() else 4.8) for letter in one_line(text))


def _tabular(grid: Grid) -> list[str]:
    alignment = "".join("r" if column.numeric else "l" for column in grid.columns)
    lines = [rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", *_spans(grid)]
    titles = zip(*map(_title_lines, grid.columns), strict=True)
    lines += [*(_row(list(map(escape, line))) for line in titles if any(line)), r"\midrule"]
    rooms = [_marks_points(column) for column in grid.columns]
    for number, row in enumerate(grid.rows):
        lines += [r"\addlinespace"] * (number in grid.breaks)
        if number in grid.headings:
            heading = rf"\itshape {escape(grid.headings[number])}"
            lines.append(_row([rf"\multicolumn{{{len(grid.columns)}}}{{@{{}}l}}{{{heading}}}"]))
        entries = zip(row, grid.columns, rooms, strict=True)
        lines.append(_row([_entry(entry, column.numeric, room) for entry, column, room in entries]))
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def _spans(grid: Grid) -> list[str]:
    headings, rules, start = [], "", 1
    for above, count in grid.spans:
        headings.append(rf"\multicolumn{{{count}}}{{c}}{{{escape(above)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + count - 1}}}" if above else ""
        start += count
    return [_row(headings), rules] if headings else []


def _row(texts: list[str]) -> str:
    return " & ".join(texts) + r" \\"


def _raised(entry: Entry) -> list[str]:
    return [_SYMBOLS.get(mark, mark) for mark in entry.marks if mark not in _TYPE]


def _entry(entry: Entry, numeric: bool, room: int) -> str:
    """Every entry of a column leaves the same `room` for marks, so that its numbers line up."""
    text = re.sub(r"^([-+])(?=\d)", r"$\1$", escape(entry.value)) if numeric else escape(entry.value)
    if entry.style == "best" or TIED in entry.marks:
        text = rf"{_TYPE[BEST if entry.style == 'best' else TIED][1]}{{{text}}}"
    if entry.spread:
        text += rf"\,{{\scriptsize{escape(entry.spread.replace('-', '−'))}}}"
    if room:
        raised = "".join(f"{{{mark}}}" for mark in _raised(entry))
        text += rf"\makebox[{room}pt][l]{{{raised and f'$^{{{raised}}}$'}}}"
    return text
