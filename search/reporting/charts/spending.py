"""Active learning: score against the labels spent."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from models import METRICS
from search.comparison.analysis import Analysis
from search.comparison.sweep import GROUP_AXES, Sweep
from search.reporting import naming
from search.reporting.charts.canvas import Chart, band, canvas, legend, looks
from search.reporting.charts.trends import Lines, in_charts, reading


def spending(analysis: Analysis, metrics: Sequence[str]) -> Iterator[Chart]:
    sweep = analysis.sweep
    for cells in naming.by_dataset(sweep, [cell for cell in analysis.shown if sweep.runs[cell]]):
        if not any(_acquires(sweep, cell) for cell in cells):
            continue
        lines: Lines = {}
        for cell in cells:
            # Along a line either the acquired labels grow, from one start, or else the shots do.
            grows = sweep.cells[cell].axes.get("acquire_labels") is not None
            name = naming.arm(sweep, cell, ["dataset", "acquire_labels"] if grows else GROUP_AXES)
            lines.setdefault(name, []).append(cell)
        for some, remark in in_charts(sweep, lines):
            for metric in metrics:
                yield _chart(analysis, metric, some, remark, naming.named(sweep, cells[0], ["dataset"]))


def _acquires(sweep: Sweep, cell: int) -> bool:
    return sweep.cells[cell].value("acquire") not in (None, "none")


def _chart(analysis: Analysis, metric: str, lines: Lines, remark: str, dataset: str) -> Chart:
    sweep, estimates, title = analysis.sweep, analysis.estimates[metric], METRICS[metric].title
    spent = sweep.cell_means(sweep.column("train_labels"))
    figure, axes = canvas("training labels spent", title)
    series = []
    for name, style in looks(sweep, lines).items():
        points = [(spent[c], estimates[c].score.mean, estimates[c].score.half) for c in lines[name]]
        x, mean, half = np.array(sorted(points)).T
        series.append((band(axes, x, mean, half, style), name))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    legend(figure, series)
    caption = f"{reading(metric)} Labels count the first shots and the rows acquired, not validation.{remark}"
    return Chart(naming.titled(f"{title} against labels spent", dataset), caption, figure)
