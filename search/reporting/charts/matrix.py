"""A heat map of classes against classes."""

import numpy as np
from matplotlib.figure import Figure

from search.deciding.finals import Floats
from search.reporting.charts.canvas import WIDTH, canvas, short
from search.store.manifest import DatasetInfo

_MOST_NUMBERED = 10
_MOST_COUNTED = 30
_MOST_NAMED = 45


def class_matrix(
    values: Floats,
    data: DatasetInfo,
    colours: str,
    low: float,
    x: str = "",
    y: str = "",
    counts: Floats | None = None,
) -> Figure:
    """Values run from `low` to 1. Classes stand together by coarse class, between lines.

    With `counts`, those are written in the place of the values, unless they round to zero.
    """
    order = np.argsort(data.labels.coarse_of, kind="stable")
    values, size = values[np.ix_(order, order)], len(order)
    figure, axes = canvas(x, y, height=0.85 * WIDTH)
    image = axes.imshow(values, cmap=colours, vmin=low, vmax=1, interpolation="nearest")
    figure.colorbar(image, ax=axes, shrink=0.7, aspect=28).ax.set_frame_on(False)
    axes.grid(False)
    axes.set_frame_on(False)
    named = range(size if size <= _MOST_NAMED else 0)
    names = [short(data.labels.names[order[place]], 20) for place in named]
    axes.set_xticks(named, names, rotation=90 if size > 8 else 35, ha="center" if size > 8 else "right")
    totals = [""] * size if counts is None else [f" ({total:,.0f})" for total in counts.sum(axis=1)[order]]
    axes.set_yticks(named, [name + total for name, total in zip(names, totals, strict=False)])
    axes.tick_params(length=0, labelsize=min(9, 185 / size))
    if len(set(data.labels.coarse_of)) < size:
        for edge in np.flatnonzero(np.diff(np.array(data.labels.coarse_of)[order])) + 0.5:
            axes.axhline(edge, color="#1F2937", linewidth=0.6)
            axes.axvline(edge, color="#1F2937", linewidth=0.6)
    if counts is None:
        written, digits, wanted = values, 2, np.isfinite(values) & (size <= _MOST_NUMBERED)
    else:
        written, digits = counts[np.ix_(order, order)], 0
        wanted = (written > 0.5) & (size <= _MOST_COUNTED)
    for row, column in np.argwhere(wanted):
        colour = "white" if abs(values[row, column]) > 0.6 else "black"
        text, points = f"{written[row, column]:z.{digits}f}", min(9, (56 if digits else 95) / size)
        axes.text(column, row, text, ha="center", va="center", color=colour, size=points)
    return figure
