"""A row for each difference, with its interval and its verdict."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from search.deciding.difference import Difference
from search.reporting.charts.canvas import GREY, HEIGHT, canvas, short

MOST_ROWS = 24
_INK = "#1F2937"
_LOOKS: dict[str, dict[str, Any]] = {
    "better": {"color": _INK, "marker": "^"},
    "worse": {"color": _INK, "marker": "v"},
    "equivalent": {"color": _INK, "marker": "s", "markerfacecolor": "white"},
    "unclear": {"color": "#9CA3AF", "marker": "o", "markerfacecolor": "white"},
}
"""In ink, since colours stand for methods."""


class Row(NamedTuple):
    name: str
    found: Difference


def forest(rows: Sequence[Row], title: str, margin: float) -> tuple[Figure, Axes, list[tuple[Artist, str]]]:
    """Also gives the entries for its legend."""
    figure, axes = canvas(title, height=max(0.17 * len(rows) + 0.8, HEIGHT))
    axes.axvline(0, color=GREY, linewidth=0.9)
    for at, (_, found) in enumerate(rows):
        reach = [[abs(end - found.mean)] for end in found.ends]
        axes.errorbar(found.mean, at, xerr=reach, markersize=5.5, **_LOOKS[found.verdict])
    names = [short(row.name, 48) for row in rows]
    axes.set_yticks(range(len(rows)), names, size=9 if max(map(len, names)) < 30 else 7.5)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=5)
    verdicts = [verdict for verdict in _LOOKS if margin or verdict != "equivalent"]
    series: list[tuple[Artist, str]] = [(Line2D([], [], **_LOOKS[verdict]), verdict) for verdict in verdicts]
    if margin:
        series.append((axes.axvspan(-margin, margin, color="#E5E9F0", linewidth=0, zorder=0), "margin"))
    return figure, axes, series
