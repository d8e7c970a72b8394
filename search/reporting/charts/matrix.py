"""A heat map of classes against classes."""

import numpy as np
from matplotlib.figure import Figure

from search.comparison.statistics import Floats
from search.reporting.charts.canvas import WIDTH, canvas, short
from search.store.manifest import DatasetInfo

_MOST_NUMBERED = 10
_MOST_NAMED = 45


def class_matrix(
    values: Floats, data: DatasetInfo, colours: str, low: float, x: str = "", y: str = ""
) -> Figure:
    """Values run from `low` to 1. Classes stand together by coarse class, between lines."""
    order = np.argsort(data.coarse_of, kind="stable")
    values, size = values[np.ix_(order, order)], len(order)
    figure, axes = canvas(x, y, height=0.85 * WIDTH)
    image = axes.imshow(values, cmap=colours, vmin=low, vmax=1, interpolation="nearest")
    figure.colorbar(image, ax=axes, shrink=0.7, aspect=28).ax.set_frame_on(False)
    axes.grid(False)
    axes.set_frame_on(False)
    named = range(size if size <= _MOST_NAMED else 0)
    names = [short(data.classes[order[place]], 20) for place in named]
    axes.set_xticks(named, names, rotation=90 if size > 8 else 35, ha="center" if size > 8 else "right")
    axes.set_yticks(named, names)
    axes.tick_params(length=0, labelsize=min(9, 185 / size))
    if len(set(data.coarse_of)) < size:
        for edge in np.flatnonzero(np.diff(np.array(data.coarse_of)[order])) + 0.5:
            axes.axhline(edge, color="#1F2937", linewidth=0.6)
            axes.axvline(edge, color="#1F2937", linewidth=0.6)
    for row, column in np.argwhere(np.isfinite(values)) if size <= _MOST_NUMBERED else ():
        value = values[row, column]
        colour = "white" if abs(value) > 0.6 else "black"
        axes.text(
            column, row, f"{value:z.2f}", ha="center", va="center", color=colour, size=min(9, 56 / size)
        )
    return figure
