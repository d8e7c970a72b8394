"""A table as people read it, before it takes a format.

It is made to fit a terminal or a page by giving up the least useful things first.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Literal

from rich.cells import cell_len

from search.comparison.values import NOT_READ
from search.deciding.difference import Verdict
from search.terminal import printable

GAP = 2
_CONTINUED = " (continued)"
BEST, TIED, UNTESTED = "*", "~", "?"
BETTER, WORSE, EQUIVALENT = "▲", "▼", "≈"
COLLAPSES, UNFINISHED, FAILURES, REVERSED = "†", "‡", "!", "↕"
TIMES_100 = " ×100"
VERDICT_MARKS = {"better": BETTER, "worse": WORSE, "equivalent": EQUIVALENT, "unclear": "", None: ""}

Style = Literal["", "best", "better", "worse", "muted"]
Role = Literal["", "group", "arm", "detail", "test", "further"]
"""What may be done to a column when room is short: see `fit`."""


def one_line(text: str) -> str:
    """Control characters would break a row, or steer a terminal."""
    return printable(re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text))


@dataclass(frozen=True, slots=True)
class Entry:
    value: str
    spread: str = ""
    """Its interval, as `±0.008` or by its ends."""
    marks: str = ""
    style: Style = ""

    @property
    def text(self) -> str:
        return f"{self.value} {self.spread}" if self.spread else one_line(self.value)

    def without_spread(self) -> "Entry":
        return replace(self, spread="")


@dataclass(frozen=True)
class Column:
    title: str
    entries: list[Entry]
    numeric: bool = True
    above: str = ""
    """A heading that neighbouring columns share."""
    role: Role = ""
    brief: Sequence[str] = ()
    """For an axis, each row's value in words that need no title."""

    @property
    def text_width(self) -> int:
        return max((cell_len(entry.text) for entry in self.entries), default=0)

    @property
    def marks_width(self) -> int:
        return max((len(entry.marks) + 1 for entry in self.entries if entry.marks), default=0)

    @property
    def width(self) -> int:
        return max(cell_len(one_line(self.title)), self.text_width + self.marks_width)


@dataclass(frozen=True)
class Grid:
    title: str
    keys: list[Column]
    """They name the rows, and are repeated when the grid is split."""
    values: list[Column]
    breaks: frozenset[int] = frozenset()
    """Rows that start a new group."""
    headings: Mapping[int, str] = field(default_factory=dict)
    """By row, the names of groups that no column gives."""

    @property
    def columns(self) -> list[Column]:
        return [*self.keys, *self.values]

    @property
    def rows(self) -> list[tuple[Entry, ...]]:
        return list(zip(*(column.entries for column in self.columns), strict=True))

    @property
    def marks(self) -> set[str]:
        return {mark for column in self.values for entry in column.entries for mark in entry.marks}

    @property
    def spans(self) -> list[tuple[str, int]]:
        """The shared headings, each with its number of columns. Empty when there is none."""
        spans = [(above, len(list(run))) for above, run in groupby(column.above for column in self.columns)]
        return spans if any(above for above, _ in spans) else []

    @property
    def widths(self) -> list[int]:
        widths, start = [column.width for column in self.columns], 0
        for above, count in self.spans:
            room = sum(widths[start : start + count]) + GAP * (count - 1)
            widths[start] += max(cell_len(one_line(above)) - room, 0)
            start += count
        return widths

    def fits(self, width: int) -> bool:
        return sum(self.widths) + GAP * (len(self.columns) - 1) <= width

    def continued(self, values: list[Column]) -> "Grid":
        return replace(self, title=f"{self.title.removesuffix(_CONTINUED)}{_CONTINUED}", values=values)

    def split(self, room: "Room") -> list["Grid"]:
        """Grids that each fit. The columns under one heading stay together if they can."""
        runs: list[list[Column]] = []
        for _, run in groupby(self.values, lambda column: column.above or id(column)):
            columns = list(run)
            runs += [columns] if room(replace(self, values=columns)) else [[column] for column in columns]
        parts = [replace(self, values=[])]
        for columns in runs:
            longer = replace(parts[-1], values=[*parts[-1].values, *columns])
            if parts[-1].values and not room(longer):
                parts.append(self.continued(columns))
            else:
                parts[-1] = longer
        return parts


Room = Callable[[Grid], bool]
"""Whether a grid fits."""


@dataclass(frozen=True)
class Page:
    grids: list[Grid]
    notes: list[str] = field(default_factory=list)
    legend: Mapping[str, str] = field(default_factory=dict)
    """What each of its marks means."""
    caption: list[str] = field(default_factory=list)
    """What a paper's readers need of the notes. The rest are for its author."""
    answer: list[str] = field(default_factory=list)
    """What it comes to, in plain sentences."""

    @property
    def footer(self) -> list[str]:
        legend = "; ".join(f"{mark} {meaning}" for mark, meaning in self.legend.items())
        return [f"{legend}."] * bool(legend) + self.notes


def judged(value: str, spread: str, verdict: Verdict, more_marks: str = "") -> Entry:
    """A difference, with the mark and the colour of its verdict."""
    style: Style = "better" if verdict == "better" else "worse" if verdict == "worse" else ""
    return Entry(value, spread, VERDICT_MARKS[verdict] + more_marks, style)


def text_column(title: str, texts: Iterable[str], numeric: bool = False) -> Column:
    return Column(title, [Entry(text) for text in texts], numeric)


def number_column(title: str, numbers: Iterable[str | int]) -> Column:
    return text_column(title, map(str, numbers), numeric=True)


def tidied(grid: Grid, width: int) -> Grid:
    """Narrower if it has to be, with every interval and test kept."""
    return _until_it_fits(grid, partial(Grid.fits, width=width), [_fold_arms, partial(_drop, "detail")])


def fit(grid: Grid, width: int) -> list[Grid]:
    """One grid if that can be had. Or else the leading metric's, and then that of the further metrics."""
    room = partial(Grid.fits, width=width)
    tidy = _until_it_fits(tidied(grid, width), room, [_lift_groups])
    further = [column for column in tidy.values if column.role == "further"]
    shrink = [*(partial(_drop_spread, column) for column in reversed(further)), partial(_drop, "test")]
    whole = _until_it_fits(tidy, room, shrink)
    if room(whole):
        return [whole]
    parts = (_until_it_fits(part, room, shrink) for part in _parted(tidy, room))
    return [piece for part in parts for piece in part.split(room)]


def for_paper(grid: Grid, room: Room, narrow: Room, most_rows: int) -> list[Grid]:
    """Grids that each have `room`. One that can be made `narrow`, with no interval lost, is."""
    tidy = _drop("detail", _fold_arms(grid))
    small = _until_it_fits(tidy, narrow, [_lift_groups, partial(_drop, "test")])
    if narrow(small):
        return [small]
    whole = _until_it_fits(tidy, room, [_lift_groups, partial(_drop, "test")])
    stacked = _spreads_below(whole)
    if not room(whole) and room(stacked) and len(stacked.rows) <= most_rows:
        return [stacked]
    first, *further = _parted(whole, room)
    parts = [first, *(replace(part, title="Further metrics") for part in further)]
    return [piece for part in parts for piece in part.split(room)]


def _parted(grid: Grid, room: Room) -> list[Grid]:
    """A grid that is too wide gives its further metrics a grid of their own."""
    start = next((at for at, column in enumerate(grid.values) if column.role == "further"), 0)
    if room(grid) or not start:
        return [grid]
    return [replace(grid, values=grid.values[:start]), grid.continued(grid.values[start:])]


def _until_it_fits(grid: Grid, room: Room, steps: Sequence[Callable[[Grid], Grid]]) -> Grid:
    for step in steps:
        grid = grid if room(grid) else step(grid)
    return grid


def _drop(role: Role, grid: Grid) -> Grid:
    return replace(grid, values=[column for column in grid.values if column.role != role])


def _drop_spread(column: Column, grid: Grid) -> Grid:
    bare = replace(column, entries=[entry.without_spread() for entry in column.entries])
    return replace(grid, values=[bare if old is column else old for old in grid.values])


def _spreads_below(grid: Grid) -> Grid:
    """Each row becomes two, and the second holds its intervals."""

    def doubled(column: Column) -> Column:
        pairs = ((entry.without_spread(), Entry("", entry.spread)) for entry in column.entries)
        return replace(column, entries=[entry for pair in pairs for entry in pair])

    keys, values = (list(map(doubled, columns)) for columns in (grid.keys, grid.values))
    headings = {2 * row: name for row, name in grid.headings.items()}
    return Grid(grid.title, keys, values, frozenset(2 * row for row in grid.breaks), headings)


def _fold_arms(grid: Grid) -> Grid:
    """An axis that some rows do not read joins the one before it."""
    runs: list[list[Column]] = []
    for column in grid.keys:
        sparse = any(entry.value == NOT_READ for entry in column.entries)
        if sparse and runs and column.role == runs[-1][0].role == "arm":
            runs[-1].append(column)
        else:
            runs.append([column])
    keys = [text_column(run[0].title, _joined(run, " ")) if len(run) > 1 else run[0] for run in runs]
    return replace(grid, keys=keys)


def _lift_groups(grid: Grid) -> Grid:
    """The leading axes that form groups become a heading over each group."""
    count = next((at for at, column in enumerate(grid.keys) if column.role != "group"), 0)
    if not (count and grid.breaks):
        return grid
    names = _joined(grid.keys[:count], ", ")
    headings = {row: names[row] for row in (0, *grid.breaks) if names[row]}
    return replace(grid, keys=grid.keys[count:], headings=headings)


def _joined(columns: Sequence[Column], between: str) -> list[str]:
    rows = zip(*(column.brief for column in columns), strict=True)
    return [between.join(filter(None, words)) for words in rows]
