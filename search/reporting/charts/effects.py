"""The effect of each axis, averaged over the others, and at each data set and number of labels."""

from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.lines import Line2D

from search.comparison.analysis import Analysis
from search.comparison.effects import Effect
from search.comparison.grid import REVERSED
from search.comparison.wording import in_sentence
from search.deciding.baselines import LABEL_BUDGETS
from search.reporting.charts.canvas import GREY, Chart, legend
from search.reporting.charts.forest import MOST_ROWS, Row, forest

_PLACES: dict[str, Any] = {"color": GREY, "marker": "|", "linestyle": "none", "markersize": 5}


def effects(analysis: Analysis) -> Iterator[Chart]:
    """More labels would dwarf the other effects, and have a chart of their own."""
    found = [each for each in analysis.effects[analysis.metrics[0]] if each.axis not in LABEL_BUDGETS]
    for start in range(0, len(found) if analysis.has_averages else 0, MOST_ROWS):
        yield _chart(analysis, found[start : start + MOST_ROWS])


def _chart(analysis: Analysis, found: Sequence[Effect]) -> Chart:
    metric = analysis.metrics[0]
    rows = [Row(_name(analysis, each), each.average) for each in found]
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


def _name(analysis: Analysis, effect: Effect) -> str:
    value, reference = (analysis.name_of(effect.axis, each) for each in (effect.value, effect.reference))
    return f"{value} vs {reference.removeprefix(f'{effect.axis}=')}" + f" {REVERSED}" * bool(effect.reversal)
