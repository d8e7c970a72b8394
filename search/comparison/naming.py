"""Short names for cells and groups."""

from collections.abc import Collection, Iterable

from search.comparison.sweep import Sweep
from search.comparison.wording import short_names
from search.deciding.baselines import GROUP_AXES


def named(sweep: Sweep, cell: int, axes: Iterable[str], between: str = ", ") -> str:
    """The cell's values on those of these axes that vary. Empty when there is none."""
    values = sweep.cells[cell].axes
    words = (sweep.names.brief(axis, values[axis]) for axis in axes if len(sweep.axes.get(axis, ())) > 1)
    return between.join(filter(None, words))


def arm(sweep: Sweep, cell: int, without: Collection[str] = GROUP_AXES) -> str:
    """What tells a cell from the others of its group, such as `tara eye −orth`."""
    axes = [axis for axis in sweep.axes if axis not in without]
    own = named(sweep, cell, [axis for axis in axes if axis not in GROUP_AXES], " ")
    if not own and "without" in axes and sweep.cells[cell].axes["without"] == []:
        own = "all terms"
    group = named(sweep, cell, [axis for axis in axes if axis in GROUP_AXES])
    return ", ".join(filter(None, [own, group])) or method(sweep, cell)


def method(sweep: Sweep, cell: int) -> str:
    """The subject of a sentence about a cell that nothing tells from the others."""
    name = str(sweep.cells[cell].value("method") or sweep.name)
    return short_names("method", [name]).get(name, name)


def kind(sweep: Sweep, cell: int) -> str:
    return named(sweep, cell, ["variant", "method"], " ")


def full(sweep: Sweep, cell: int) -> str:
    return arm(sweep, cell, without=())


def place(sweep: Sweep, rivals: Iterable[int]) -> str:
    """Their data set and labels, such as `emotion, 5 shots`."""
    return max((named(sweep, cell, GROUP_AXES) for cell in rivals), key=len)
