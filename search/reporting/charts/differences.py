"""Differences with their intervals and verdicts: from the baseline, along ablations, and of each axis."""

from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.lines import Line2D

from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.effects import Effect
from search.comparison.grid import REVERSED
from search.comparison.views import axes as table_axes
from search.comparison.wording import in_sentence
from search.deciding.baselines import LABEL_BUDGETS, ROW_AXES
from search.deciding.difference import Difference
from search.reporting.charts.canvas import (
    GREY,
    HEIGHT,
    INK,
    Chart,
    short,
)

MOST_ROWS = 24
_STYLES: dict[str, dict[str, Any]] = {
    "better": {"color": INK, "marker": "^"},
    "worse": {"color": INK, "marker": "v"},
    "equivalent": {"color": INK, "marker": "s", "markerfacecolor": "white"},
    "unclear": {"color": "#9CA3AF", "marker": "o", "markerfacecolor": "white"},
}
"""In ink, since colours stand for methods."""

_SUBJECTS = {"without": "Dropping loss terms", "init": "Initialisation"}
_METHOD = "with the intervals that give the verdicts. They hold for all these comparisons at once."
_APART = " These are corrected apart from the table's comparisons."
_PLACES: dict[str, Any] = {"color": GREY, "marker": "|", "linestyle": "none", "markersize": 5}


def differences(analysis: Analysis) -> Iterator[Chart]:
    yield from _from_baseline(analysis, "Difference from the baseline", "")
    for axis, along in analysis.contrasts.items():
        yield from _from_baseline(along, _SUBJECTS[axis], _APART)


def _from_baseline(analysis: Analysis, subject: str, remark: str) -> Iterator[Chart]:
    sweep, metric, estimates = analysis.sweep, analysis.metric, analysis.leading
    caption = f"Paired differences from {analysis.baselines.name()}, {_METHOD}{remark}"
    for cells in sweep.by_dataset(cell for cell in analysis.shown if estimates[cell].verdict):
        in_order = table_axes.in_order(sweep, cells, table_axes.varying(sweep, cells))
        rows = [(naming.arm(sweep, cell, ROW_AXES), estimates[cell].diff) for cell in in_order]
        dataset, x = naming.named(sweep, cells[0], ROW_AXES), f"difference in {in_sentence(metric)}"
        for start in range(0, len(rows), MOST_ROWS):
            some = rows[start : start + MOST_ROWS]
            yield _forest(subject, dataset, x, some, sweep.margin(metric)).finished(caption)


def effects(analysis: Analysis) -> Iterator[Chart]:
    """More labels would dwarf the other effects, and have a chart of their own."""
    found = [each for each in analysis.effects[analysis.metric] if each.axis not in LABEL_BUDGETS]
    for start in range(0, len(found) if analysis.has_averages else 0, MOST_ROWS):
        yield _effects_chart(analysis, found[start : start + MOST_ROWS])


def _effects_chart(analysis: Analysis, found: Sequence[Effect]) -> Chart:
    rows = [(_effect_name(analysis, each), each.average) for each in found]
    x, margin = f"effect on {in_sentence(analysis.metric)}", analysis.sweep.margin(analysis.metric)
    chart = _forest("Effect of each axis", "", x, rows, margin)
    caption = (
        "Mean differences between cells that differ in one axis alone. The 95% intervals hold all at once."
    )
    if any(len(each.by_place) > 1 for each in found):
        for row, each in enumerate(found):
            means = [average.mean for average in each.by_place.values()]
            chart.axes.plot(means, [row + 0.24] * len(means), **_PLACES)
        chart.series.append((Line2D([], [], **_PLACES), "each data set and number of labels"))
    if any(each.reversal for each in found):
        caption += f" {REVERSED} marks an effect that changes sign, so that its average says little."
    return chart.finished(caption)


def _effect_name(analysis: Analysis, effect: Effect) -> str:
    value, reference = (analysis.name_of(effect.axis, each) for each in (effect.value, effect.reference))
    return f"{value} vs {reference.removeprefix(f'{effect.axis}=')}" + f" {REVERSED}" * bool(effect.reversal)


def _forest(
    subject: str, detail: str, x: str, rows: Sequence[tuple[str, Difference]], margin: float
) -> Chart:
    """A row for each named difference, with its interval and its verdict."""
    chart = Chart(subject, detail, x, height=max(0.17 * len(rows) + 0.8, HEIGHT))
    axes = chart.axes
    axes.axvline(0, color=GREY, linewidth=0.9)
    for at, (_, found) in enumerate(rows):
        reach = [[abs(end - found.mean)] for end in found.ends]
        axes.errorbar(found.mean, at, xerr=reach, markersize=5.5, **_STYLES[found.verdict])
    names = [short(name, 48) for name, _ in rows]
    axes.set_yticks(range(len(rows)), names, size=9 if max(map(len, names)) < 30 else 7.5)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=5)
    verdicts = [verdict for verdict in _STYLES if margin or verdict != "equivalent"]
    chart.series += [(Line2D([], [], **_STYLES[verdict]), verdict) for verdict in verdicts]
    if margin:
        chart.series.append((axes.axvspan(-margin, margin, color="#E5E9F0", linewidth=0, zorder=0), "margin"))
    return chart
