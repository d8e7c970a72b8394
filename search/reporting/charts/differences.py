"""Differences with their intervals and verdicts: from the baseline, along ablations, and of each axis."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.effects import Effect
from search.comparison.grid import REVERSED
from search.comparison.views import axes as table_axes
from search.comparison.wording import in_sentence
from search.deciding.baselines import LABEL_BUDGETS, ROW_AXES
from search.deciding.difference import Difference
from search.reporting.charts.canvas import GREY, HEIGHT, Chart, canvas, legend, short

MOST_ROWS = 24
_INK = "#1F2937"
_LOOKS: dict[str, dict[str, Any]] = {
    "better": {"color": _INK, "marker": "^"},
    "worse": {"color": _INK, "marker": "v"},
    "equivalent": {"color": _INK, "marker": "s", "markerfacecolor": "white"},
    "unclear": {"color": "#9CA3AF", "marker": "o", "markerfacecolor": "white"},
}
"""In ink, since colours stand for methods."""

_SUBJECTS = {"without": "Dropping loss terms", "init": "Initialisation"}
_METHOD = "with the intervals that give the verdicts. They hold for all these comparisons at once."

_PLACES: dict[str, Any] = {"color": GREY, "marker": "|", "linestyle": "none", "markersize": 5}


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


def differences(analysis: Analysis) -> Iterator[Chart]:
    yield from _forests(analysis, "Difference from the baseline", "")
    for axis, along in analysis.contrasts.items():
        yield from _forests(
            along, _SUBJECTS[axis], " These are corrected apart from the table's comparisons."
        )


def _forests(analysis: Analysis, subject: str, remark: str) -> Iterator[Chart]:
    sweep, metric = analysis.sweep, analysis.metrics[0]
    estimates = analysis.estimates[metric]
    compared = [cell for cell in analysis.shown if estimates[cell].verdict]
    caption = f"Paired differences from {analysis.baselines.name()}, {_METHOD}{remark}"

    def row(cell: int) -> Row:
        return Row(naming.arm(sweep, cell, ROW_AXES), estimates[cell].diff)

    for cells in naming.by_dataset(sweep, compared):
        rows = [row(cell) for cell in table_axes.in_order(sweep, cells, table_axes.varying(sweep, cells))]
        title = naming.titled(subject, naming.named(sweep, cells[0], ROW_AXES))
        for start in range(0, len(rows), MOST_ROWS):
            some = rows[start : start + MOST_ROWS]
            figure, _, series = forest(some, f"difference in {in_sentence(metric)}", sweep.margin(metric))
            legend(figure, series)
            yield Chart(title, caption, figure)


def effects(analysis: Analysis) -> Iterator[Chart]:
    """More labels would dwarf the other effects, and have a chart of their own."""
    found = [each for each in analysis.effects[analysis.metrics[0]] if each.axis not in LABEL_BUDGETS]
    for start in range(0, len(found) if analysis.has_averages else 0, MOST_ROWS):
        yield _effects_chart(analysis, found[start : start + MOST_ROWS])


def _effects_chart(analysis: Analysis, found: Sequence[Effect]) -> Chart:
    metric = analysis.metrics[0]
    rows = [Row(_effect_name(analysis, each), each.average) for each in found]
    figure, axes, series = forest(rows, f"effect on {in_sentence(metric)}", analysis.sweep.margin(metric))
    caption = (
        "Mean differences between cells that differ in one axis alone. The 95% intervals hold all at once."
    )
    if any(len(each.by_place) > 1 for each in found):
        for row, each in enumerate(found):
            means = [average.mean for average in each.by_place.values()]
            axes.plot(means, [row + 0.24] * len(means), **_PLACES)
        series.append((Line2D([], [], **_PLACES), "each data set and number of labels"))
    if any(each.reversal for each in found):
        caption += f" {REVERSED} marks an effect that changes sign, so that its average says little."
    legend(figure, series)
    return Chart("Effect of each axis", caption, figure)


def _effect_name(analysis: Analysis, effect: Effect) -> str:
    value, reference = (analysis.name_of(effect.axis, each) for each in (effect.value, effect.reference))
    return f"{value} vs {reference.removeprefix(f'{effect.axis}=')}" + f" {REVERSED}" * bool(effect.reversal)
