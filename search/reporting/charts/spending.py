"""Active learning: score against the labels spent."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from models.metrics.declared import metric_of
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.sweep import Sweep
from search.deciding.baselines import GROUP_AXES, ROW_AXES
from search.reporting.charts.canvas import Chart, Line, canvas, draw_lines, legend, styled
from search.reporting.charts.trends import Lines, in_charts, reading


def spending(analysis: Analysis, metrics: Sequence[str]) -> Iterator[Chart]:
    sweep = analysis.sweep
    for cells in naming.by_dataset(sweep, [cell for cell in analysis.shown if sweep.runs[cell]]):
        if not any(_acquires(sweep, cell) for cell in cells):
            continue
        lines: Lines = {}
        for cell in cells:
            lines.setdefault(naming.arm(sweep, cell, _along(sweep, cell)), []).append(cell)
        for some, remark in in_charts(sweep, lines):
            for metric in metrics:
                yield _chart(analysis, metric, some, remark, naming.named(sweep, cells[0], ROW_AXES))


def _along(sweep: Sweep, cell: int) -> Sequence[str]:
    """The axes that a line's name leaves out: acquired labels grow from one start, or the shots do."""
    return (
        GROUP_AXES if sweep.cells[cell].axes.get("acquire_labels") is None else [*ROW_AXES, "acquire_labels"]
    )


def _acquires(sweep: Sweep, cell: int) -> bool:
    return sweep.cells[cell].value("acquire") not in (None, "none")


def _chart(analysis: Analysis, metric: str, lines: Lines, remark: str, dataset: str) -> Chart:
    sweep, estimates, title = analysis.sweep, analysis.estimates[metric], metric_of(metric).title
    spent = sweep.cell_means(sweep.column("train_labels"))
    figure, axes = canvas("training labels spent", title)
    drawn = []
    for name, cells in lines.items():
        [(_, _, style)] = styled(sweep, cells[:1], _along(sweep, cells[0]))
        points = [(spent[c], estimates[c].score.mean, estimates[c].score.half) for c in cells]
        x, mean, half = np.array(sorted(points)).T
        drawn.append(Line(name, x, mean, half, style))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    legend(figure, draw_lines(axes, drawn))
    caption = f"{reading(metric)} Labels count the first shots and the rows acquired, not validation.{remark}"
    return Chart(naming.titled(f"{title} against labels spent", dataset), caption, figure)
