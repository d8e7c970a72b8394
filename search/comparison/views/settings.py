"""Each cell's tuned settings."""

from typing import Any

from search.comparison import wording
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats
from search.comparison.formats.data import Columns
from search.comparison.grid import Column, Entry, Grid, Page, text_column
from search.comparison.tuning import at_edges, chosen_values
from search.comparison.views import axes

_EDGE_MARKS = {"low": "<", "high": ">"}


def page(analysis: Analysis) -> Page:
    sweep, rows = analysis.sweep, chosen(analysis)
    if not rows:
        return Page([], ["No cell has a finished final trial with tuned settings."])
    cells = [cell for cell, _, _ in rows]
    keys = axes.key_columns(analysis, cells, axes.varying(sweep, analysis.shown))
    if sweep.by_repeat[cells].any():
        keys.append(text_column("repeat", [str(repeat) for _, repeat, _ in rows]))
    edges = [at_edges(sweep, cell, values) for cell, _, values in rows]
    columns = [
        Column(
            name,
            [
                Entry(wording.setting(values.get(name)), marks=_EDGE_MARKS.get(edge.get(name, ""), ""))
                for (_, _, values), edge in zip(rows, edges, strict=True)
            ],
        )
        for name in dict.fromkeys(name for _, _, values in rows for name in values)
    ]
    note = "< and > mark a value at the low or the high end of its range: a wider range may do better."
    title = axes.title(analysis, analysis.shown, "settings chosen on validation rows")
    told = [*[note] * any(edges), *caveats(analysis)]
    return Page([Grid(title, keys, columns, axes.breaks(keys))], told, caption=told)


def columns(analysis: Analysis) -> Columns:
    found = chosen(analysis)
    rows = [
        {"repeat": repeat, "at_edge": list(at_edges(analysis.sweep, cell, values)) or None}
        | {f"tuned_{name}": value for name, value in values.items()}
        for cell, repeat, values in found
    ]
    return axes.data_columns(analysis, [cell for cell, _, _ in found], rows)


def chosen(analysis: Analysis) -> list[tuple[int, int, dict[str, Any]]]:
    """Cell, repeat and tuned values."""
    sweep = analysis.sweep
    tuned = [cell for cell in analysis.shown if sweep.cells[cell].info.space]
    return [
        (cell, repeat, values)
        for cell in axes.in_order(sweep, tuned, axes.varying(sweep, analysis.shown))
        for repeat, values in chosen_values(sweep, cell).items()
    ]
