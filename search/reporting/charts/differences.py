"""Paired differences with their intervals: from the baseline, and along ablations and inits."""

from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.lines import Line2D

from search.comparison.analysis import Analysis
from search.comparison.views import axes as table_axes
from search.comparison.wording import in_sentence, listed
from search.reporting import naming
from search.reporting.charts.canvas import COLOURS, GREY, HEIGHT, Chart, canvas, legend, short

_MOST_ROWS = 24
_SUBJECTS = {"without": "Dropping loss terms", "init": "Initialisation"}
_LOOKS: dict[str, dict[str, Any]] = {
    "better": {"color": COLOURS[0], "marker": "^"},
    "worse": {"color": COLOURS[1], "marker": "v"},
    "unclear": {"color": GREY, "marker": "o", "markerfacecolor": "white"},
}


def differences(analysis: Analysis) -> Iterator[Chart]:
    yield from _forests(analysis, "Difference from the baseline", "")
    for axis, along in analysis.contrasts.items():
        yield from _forests(
            along, _SUBJECTS[axis], " These are corrected apart from the table's comparisons."
        )


def _forests(analysis: Analysis, subject: str, remark: str) -> Iterator[Chart]:
    sweep, metric = analysis.sweep, analysis.metrics[0]
    compared = [cell for cell in analysis.shown if analysis.estimates[metric][cell].verdict]
    caption = (
        f"Paired differences from {listed(analysis.baselines.names)}, with 95% intervals. Better and worse "
        f"are judged after Holm's correction, so an interval may miss zero and still be unclear.{remark}"
    )
    for cells in naming.by_dataset(sweep, compared):
        ordered = table_axes.in_order(sweep, cells, table_axes.varying(sweep, cells))
        title = naming.titled(subject, naming.named(sweep, cells[0], ["dataset"]))
        for start in range(0, len(ordered), _MOST_ROWS):
            yield _forest(analysis, ordered[start : start + _MOST_ROWS], title, caption)


def _forest(analysis: Analysis, cells: Sequence[int], title: str, caption: str) -> Chart:
    sweep, metric = analysis.sweep, analysis.metrics[0]
    figure, axes = canvas(f"difference in {in_sentence(metric)}", height=max(0.17 * len(cells) + 0.8, HEIGHT))
    axes.axvline(0, color="#1F2937", linewidth=0.9)
    for row, cell in enumerate(cells):
        estimate = analysis.estimates[metric][cell]
        style = _LOOKS[str(estimate.verdict)]
        axes.errorbar(estimate.diff.mean, row, xerr=estimate.diff.half, markersize=5.5, **style)
    names = [short(naming.arm(sweep, cell, ["dataset"]), 48) for cell in cells]
    axes.set_yticks(range(len(cells)), names, size=9 if max(map(len, names)) < 30 else 7.5)
    axes.set_ylim(len(cells) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=5)
    legend(figure, [(Line2D([], [], **style), verdict) for verdict, style in _LOOKS.items()])
    return Chart(title, caption, figure)
