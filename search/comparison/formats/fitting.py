"""Making a grid fit a terminal or a page, by giving up the least useful things first."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from search.comparison.grid import Column, Grid, Role, text_column
from search.comparison.values import NOT_READ

Step = Callable[[Grid], Grid]


def tidied(grid: Grid, width: int) -> Grid:
    """Narrower if it has to be, with every interval and test kept."""
    return _until_it_fits(grid, width, [_fold_arms, partial(_drop, "detail")])


def fit(grid: Grid, width: int) -> list[Grid]:
    """One grid if that can be had. Or else the leading metric's, and then that of the further metrics."""
    tidy = _until_it_fits(tidied(grid, width), width, [_lift_groups])
    further = [column for column in tidy.values if column.role == "further"]
    shrink = [*(partial(_drop_spread, column) for column in reversed(further)), partial(_drop, "test")]
    whole = _until_it_fits(tidy, width, shrink)
    if whole.fits(width):
        return [whole]
    parts = (_until_it_fits(part, width, shrink) for part in parted(tidy, width))
    return [piece for part in parts for piece in part.split(width)]


def parted(grid: Grid, width: int) -> list[Grid]:
    """A grid that is too wide gives its further metrics a grid of their own."""
    start = next((at for at, column in enumerate(grid.values) if column.role == "further"), 0)
    if grid.fits(width) or not start:
        return [grid]
    return [replace(grid, values=grid.values[:start]), grid.continued(grid.values[start:])]


def _until_it_fits(grid: Grid, width: int, steps: Sequence[Step]) -> Grid:
    for step in steps:
        grid = grid if grid.fits(width) else step(grid)
    return grid


def _drop(role: Role, grid: Grid) -> Grid:
    return replace(grid, values=[column for column in grid.values if column.role != role])


def _drop_spread(column: Column, grid: Grid) -> Grid:
    bare = replace(column, entries=[entry.without_spread() for entry in column.entries])
    return replace(grid, values=[bare if old is column else old for old in grid.values])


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
