"""Risk against coverage: how often a model errs when it answers only where it is surest."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from models.metrics.ranking import risk_curve
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.answers import read_answers
from search.deciding.finals import Floats
from search.reporting import focus
from search.reporting.charts.canvas import Chart, canvas, legend, styled
from search.store.predictions import Answers

COVERAGES = np.linspace(0.05, 1, 96)


def mean_risks(answers: Sequence[Answers]) -> Floats:
    """At each of `COVERAGES`, the mean over trials of the error rate among that share of the rows."""
    curves = []
    for each in answers:
        rows, weights = each.scored(), np.full(len(each.table), 1 / len(each.table))
        _, risks = risk_curve(rows.confidence, ~rows.right, weights)
        curves.append(np.interp(COVERAGES, np.cumsum(weights), risks))
    return np.asarray(np.mean(curves, axis=0))


def coverage(analysis: Analysis) -> Iterator[Chart]:
    sweep = analysis.sweep
    for cells in map(sorted, focus.groups(analysis)):
        if not sweep.cells[cells[0]].data.target.has_classes:
            continue
        figure, axes = canvas("coverage: rows answered", "risk: answers that are wrong")
        series = []
        for cell, arm, style in styled(sweep, cells):
            if answers := list(read_answers(sweep, cell, ["probabilities"]).values()):
                series.append((axes.plot(COVERAGES, mean_risks(answers), markevery=19, **style)[0], arm))
        axes.set_ylim(bottom=0)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=None))
        legend(figure, series)
        caption = (
            "Each model answers its most confident test rows first. Lower is better, and AURC is the area "
            "under the whole curve. Lines are means over the final trials."
        )
        if series:
            yield Chart(naming.titled("Risk against coverage", naming.place(sweep, cells)), caption, figure)
