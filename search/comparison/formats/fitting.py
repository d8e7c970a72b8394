"""Making a grid fit a terminal or a page, by giving up the least useful things first."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from search.comparison.grid import Column, Entry, Grid, Role, Room, text_column
from search.comparison.values import NOT_READ

Step = Callable[[Grid], Grid]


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


def _until_it_fits(grid: Grid, room: Room, steps: Sequence[Step]) -> Grid:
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
