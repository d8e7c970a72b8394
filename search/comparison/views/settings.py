"""Each cell's tuned settings. People get a row for each cell, and programs one for each repeat."""

from collections.abc import Iterator
from typing import Any

from search.comparison import naming, wording
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats
from search.comparison.formats.data import Columns
from search.comparison.grid import Column, Entry, Grid, Page, one_line, text_column
from search.comparison.tuning import Choice, at_edges, choice
from search.comparison.views import axes

_EDGE_MARKS = {"low": "<", "high": ">"}
_EDGES = "< and > mark a value at the low or the high end of its range: a wider range may do better."
_REPEATS = (
    "Each repeat tunes afresh. Shown is the winner that lies nearest to the other repeats' winners, and in "
    "brackets their range, or how many of them agree."
)
_MOST_TOLD = 6


def page(analysis: Analysis) -> Page:
    sweep, found = analysis.sweep, choices(analysis)
    if not found:
        return Page([], ["No cell has a finished final trial with tuned settings."])
    keys = axes.key_columns(analysis, [each.cell for each in found], axes.varying(sweep, analysis.shown))
    edges = [at_edges(sweep, each.cell, each.values) for each in found]
    columns = [
        Column(
            name, [_entry(each, name, edge.get(name, "")) for each, edge in zip(found, edges, strict=True)]
        )
        for name in dict.fromkeys(name for each in found for name in each.values)
    ]
    if is_repeated := any(len(each.by_repeat) > 1 for each in found):
        columns.insert(0, text_column("repeats", [str(len(each.by_repeat)) for each in found], numeric=True))
    title = axes.title(analysis, analysis.shown, "settings chosen on validation rows")
    told = [*[_REPEATS] * is_repeated, *[_EDGES] * any(edges), *caveats(analysis, analysis.tuned)]
    return Page([Grid(title, keys, columns, axes.breaks(keys))], told, caption=told)


def sentences(analysis: Analysis) -> Iterator[str]:
    """For the end of a run. Of many cells it tells a few, those that win on validation rows first."""
    sweep, found = analysis.sweep, choices(analysis)
    leading = sorted(found, key=lambda each: each.cell not in analysis.winners)[:_MOST_TOLD]
    for each in sorted(leading, key=found.index):
        edges = at_edges(sweep, each.cell, each.values)
        values = ", ".join(
            f"{name}={wording.setting(value)}"
            + (f" ({edges[name]} end of its range)" if name in edges else "")
            for name, value in each.values.items()
        )
        cell = f" for {naming.full(sweep, each.cell)}" * (len(sweep.cells) > 1)
        repeats = f" (typical of {len(each.by_repeat)} repeats)" * (len(each.by_repeat) > 1)
        yield f"Best hyperparameters{cell}{repeats}: {values}"
    if len(found) > len(leading):
        yield f"`episweep best` lists those of all {len(found):,} tuned cells."


def _entry(found: Choice, name: str, edge: str) -> Entry:
    value, spread = found.values.get(name), ""
    others: list[Any] = [values.get(name) for values in found.by_repeat.values()]
    numbers = [other for other in others if type(other) in (int, float)]
    if value in numbers and min(numbers) < max(numbers):
        spread = f"[{wording.setting(min(numbers))}, {wording.setting(max(numbers))}]"
    elif value is not None and len(others) > 1:
        spread = f"[{others.count(value)} of {len(others)}]"
    return Entry(one_line(wording.setting(value)), spread, _EDGE_MARKS.get(edge, ""))


def columns(analysis: Analysis) -> Columns:
    found = chosen(analysis)
    rows = [
        {"repeat": repeat, "at_edge": list(at_edges(analysis.sweep, cell, values)) or None}
        | {f"tuned_{name}": value for name, value in values.items()}
        for cell, repeat, values in found
    ]
    return axes.data_columns(analysis, [cell for cell, _, _ in found], rows)


def choices(analysis: Analysis) -> list[Choice]:
    sweep = analysis.sweep
    cells = axes.in_order(sweep, analysis.shown, axes.varying(sweep, analysis.shown))
    return [found for cell in cells if (found := choice(sweep, cell))]


def chosen(analysis: Analysis) -> list[tuple[int, int, dict[str, Any]]]:
    """Cell, repeat and tuned values."""
    return [(each.cell, *item) for each in choices(analysis) for item in each.by_repeat.items()]
