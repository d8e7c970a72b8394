"""Paired differences with their intervals: from the baseline, and along ablations and inits."""

from collections.abc import Iterator

from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.views import axes as table_axes
from search.comparison.wording import in_sentence
from search.deciding.baselines import ROW_AXES
from search.reporting.charts.canvas import Chart, legend
from search.reporting.charts.forest import MOST_ROWS, Row, forest

_SUBJECTS = {"without": "Dropping loss terms", "init": "Initialisation"}
_METHOD = "with the intervals that give the verdicts. They hold for all these comparisons at once."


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
