"""Which charts a report has, section by section, and the same charts as figures for a notebook."""

import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from models.metrics.own import Metrics
from search.comparison import table
from search.comparison.analysis import Analysis
from search.reporting.charts.canvas import STYLE, Chart
from search.reporting.charts.coverage import coverage
from search.reporting.charts.curves import curves
from search.reporting.charts.differences import differences
from search.reporting.charts.effects import effects
from search.reporting.charts.geometry import geometry
from search.reporting.charts.predictions import predictions
from search.reporting.charts.spending import spending
from search.reporting.charts.trends import trends
from search.reporting.charts.tuning import fronts, tuning

MOST_CHARTS = 21
"""Of one kind."""


def figures(
    out: str | Path,
    *,
    metrics: Metrics | None = None,
    where: Mapping[str, Any] | None = None,
    baseline: Mapping[str, Any] | None = None,
    published: bool = False,
) -> dict[str, Figure]:
    """The report's charts, by the names of its files in `figures/`. It writes nothing.

    The options are those of `table`. `figure.get_label()` gives a chart's caption.
    """
    analysis = table(out, metrics=metrics, where=where, baseline=baseline, published=published).analysis
    found: dict[str, Figure] = {}
    cut_short = False
    with chart_style():
        for charts in (charts for kinds in sections(analysis).values() for charts in kinds):
            for chart in islice(charts, MOST_CHARTS):
                chart.figure.set_label(chart.caption)
                found[free_name(chart, found)] = chart.figure
            cut_short |= next(charts, None) is not None
    if cut_short:
        warnings.warn(f"only {MOST_CHARTS} charts of a kind are drawn; `where` picks others", stacklevel=2)
    return found


def sections(analysis: Analysis) -> dict[str, list[Iterator[Chart]]]:
    """By the section's title, the charts of each kind. A chart is drawn only when it is asked for."""
    own = analysis.without_further_tests()

    def of(shown: Analysis, *kinds: Callable[[Analysis], Iterator[Chart]]) -> list[Iterator[Chart]]:
        return [draw(shown) for draw in kinds]

    def by_budget(metrics: Sequence[str]) -> list[Iterator[Chart]]:
        return of(analysis, partial(spending, metrics=metrics), partial(trends, metrics=metrics))

    return {
        "Comparison": by_budget(analysis.metrics[:1]) + of(analysis, differences),
        "Effects": of(analysis, effects),
        "Further metrics": by_budget(analysis.metrics[1:]),
        "Learning curves": of(own, curves),
        "Tuning": of(own, tuning),
        "Pareto front": of(own, fronts),
        "Calibration and errors": of(analysis, coverage, predictions),
        "Features": of(own, geometry),
    }


@contextmanager
def chart_style() -> Iterator[None]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def free_name(chart: Chart, taken: Collection[str]) -> str:
    stem = "-".join(re.findall("[a-z0-9]+", chart.title.lower()))[:80]
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in candidates if name not in taken)
