"""The axes of a set of cells, as the leading columns and the title of a table."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from search.comparison.analysis import Analysis
from search.comparison.caveats import in_one_field
from search.comparison.formats import Columns
from search.comparison.grid import Column, Entry
from search.comparison.sweep import Sweep
from search.comparison.values import NOT_READ, show
from search.deciding.baselines import GROUP_AXES


def varying(sweep: Sweep, cells: Sequence[int]) -> list[str]:
    """The axes that tell these cells apart, those that form groups first."""
    names = [name for name in sweep.axes if len({show(sweep.cells[cell].axes[name]) for cell in cells}) > 1]
    return sorted(names, key=lambda name: name not in GROUP_AXES)


def in_order(sweep: Sweep, cells: Iterable[int], names: Sequence[str]) -> list[int]:
    """Sorted by these axes, in the study's order of values. An axis that is not read comes first."""
    places = {name: {show(value): place for place, value in enumerate(sweep.axes[name])} for name in names}
    return sorted(
        cells, key=lambda cell: [places[name].get(show(sweep.cells[cell].axes[name]), -1) for name in names]
    )


def key_columns(analysis: Analysis, cells: Sequence[int], names: Sequence[str]) -> list[Column]:
    sweep, for_paper = analysis.sweep, analysis.options.for_paper

    def column(axis: str, is_first_arm: bool) -> Column:
        values = [sweep.cells[cell].axes[axis] for cell in cells]
        words = [
            "" if value == [] and not is_first_arm else analysis.name_of(axis, value) for value in values
        ]
        in_words = for_paper and axis in ("method", "encoder", "without")
        return Column(
            sweep.names.given.get(axis, "loss")
            if in_words and axis == "without"
            else sweep.names.axis(axis, for_paper),
            [
                Entry(own or NOT_READ if in_words else sweep.names.value(axis, value))
                for value, own in zip(values, words, strict=True)
            ],
            numeric=False,
            role="group" if axis in GROUP_AXES else "arm",
            brief=words,
        )

    first_arm = next((name for name in names if name not in GROUP_AXES), None)
    return [column(name, name == first_arm) for name in names]


def changes(rows: Sequence[Any]) -> frozenset[int]:
    """The positions of those that differ from the one before."""
    return frozenset(row for row in range(1, len(rows)) if rows[row] != rows[row - 1])


def breaks(keys: Sequence[Column]) -> frozenset[int]:
    """Where the leading axes that form groups change, unless that would part most rows."""
    leading = takewhile(lambda column: column.role == "group", keys)
    rows = list(zip(*(column.entries for column in leading), strict=True))
    found = changes(rows)
    return found if 2 * len(found) < len(rows) else frozenset()


def title(analysis: Analysis, cells: Sequence[int], subject: str) -> str:
    """It names the values that all the cells share."""
    sweep = analysis.sweep
    differing, axes = varying(sweep, cells), sweep.cells[cells[0]].axes
    shared = analysis.describe({name: value for name, value in axes.items() if name not in differing})
    if analysis.options.for_paper:
        return f"{subject[0].upper()}{subject[1:]}" + f" ({shared})" * bool(shared)
    return f"{sweep.name} ({shared}): {subject}" if shared else f"{sweep.name}: {subject}"


def data_columns(analysis: Analysis, cells: Sequence[int], rows: Sequence[dict[str, Any]]) -> Columns:
    """Each row between its cell's axes and limits. An axis named as another column gets `axis_` in front."""
    sweep, limits = analysis.sweep, {cell: in_one_field(analysis, [cell]) for cell in set(cells)}
    own = {name: [row.get(name) for row in rows] for name in dict.fromkeys(n for row in rows for n in row)}
    own["limits"] = [limits[cell] for cell in cells]
    axes = {
        f"axis_{name}" if name in own else name: [sweep.cells[cell].axes[name] for cell in cells]
        for name in sweep.axes
    }
    return axes | own
