"""Charts of the stored predictions: risk against coverage, reliability, confusion, and scatter plots."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from models.metrics.ranking import risk_curve
from models.metrics.scores import BINS, confidence_bins
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.sweep import Sweep
from search.deciding.finals import Floats
from search.reporting.charts import focus
from search.reporting.charts.canvas import (
    COLOURS,
    GREY,
    INK,
    TALL,
    Chart,
    short,
)
from search.store.manifest import DatasetInfo
from search.store.predictions import Answers

COVERAGES = np.linspace(0.05, 1, 96)

_FEWEST_ROWS, _MOST_POINTS = 5, 2000

_MOST_NUMBERED = 10
_MOST_COUNTED = 30
_MOST_NAMED = 45


def mean_risks(answers: Sequence[Answers]) -> Floats:
    """At each of `COVERAGES`, the mean over trials of the error rate among that share of the rows."""
    curves = []
    for each in answers:
        rows, weights = each.scored(), np.full(len(each.table), 1 / len(each.table))
        _, risks = risk_curve(rows.confidence, ~rows.right, weights)
        curves.append(np.interp(COVERAGES, np.cumsum(weights), risks))
    return np.asarray(np.mean(curves, axis=0))


def coverage(analysis: Analysis) -> Iterator[Chart]:
    """How often a model errs when it answers only where it is surest."""
    sweep = analysis.sweep
    for cells in map(sorted, focus.groups(analysis)):
        if not sweep.cells[cells[0]].data.target.has_classes:
            continue
        titles = "coverage: rows answered", "risk: answers that are wrong"
        chart = Chart("Risk against coverage", naming.place(sweep, cells), *titles)
        for cell, arm, style in focus.styled(sweep, cells):
            if answers := list(sweep.answers(cell, "probabilities").values()):
                chart.line(arm, COVERAGES, mean_risks(answers), markevery=19, **style)
        chart.axes.set_ylim(bottom=0)
        for axis in (chart.axes.xaxis, chart.axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=None))
        if chart.series:
            yield chart.finished(
                "Each model answers its most confident test rows first. Lower is better, and AURC is the "
                "area under the whole curve. Lines are means over the final trials."
            )


def reliability(answers: Sequence[Answers]) -> tuple[Floats, Floats, Floats]:
    """Mean confidence, accuracy and share of the rows, in each bin that holds enough rows a trial."""
    claims = (each.scored().claims() for each in answers)
    confidence, right = (np.concatenate(own, axis=None) for own in zip(*claims, strict=True))
    bins = confidence_bins(confidence)
    rows = np.bincount(bins, minlength=BINS)
    kept = rows >= _FEWEST_ROWS * len(answers)
    mean_confidence, accuracy = (np.bincount(bins, v, BINS)[kept] / rows[kept] for v in (confidence, right))
    return mean_confidence, accuracy, rows[kept] / rows.sum()


def predictions(analysis: Analysis) -> Iterator[Chart]:
    sweep = analysis.sweep
    for group, detailed in focus.with_details(analysis):
        has_classes = sweep.cells[group[0]].data.target.has_classes
        if has_classes:
            yield from _reliability(sweep, group)
        for cell in detailed:
            yield from (_confusion if has_classes else _scatter)(sweep, cell)


def _reliability(sweep: Sweep, cells: Sequence[int]) -> Iterator[Chart]:
    has_several = sweep.cells[cells[0]].data.target.has_several
    x, y = ("probability of a label", "share that has it") if has_several else ("confidence", "accuracy")
    chart = Chart("Reliability", naming.place(sweep, cells), x, y, TALL)
    chart.axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.9, linestyle="--")
    for cell, arm, style in focus.styled(sweep, cells):
        if answers := list(sweep.answers(cell, "probabilities").values()):
            confidence, accuracy, share = reliability(answers)
            chart.line(arm, confidence, accuracy, markersize=3, **style)
            chart.axes.scatter(
                confidence, accuracy, 250 * share, color=style["color"], marker=style["marker"]
            )
    if chart.series:
        yield chart.finished(
            "Below the diagonal a model is overconfident. Seeds are pooled; larger marks hold more rows, "
            f"and bins of under {_FEWEST_ROWS} rows are left out."
        )


def _confusion(sweep: Sweep, cell: int) -> Iterator[Chart]:
    data, answers = sweep.cells[cell].data, sweep.answers(cell).values()
    if answers and not data.target.has_several:
        counts = np.sum([each.confusion(len(data.labels.names)) for each in answers], axis=0)
        shares = counts / np.where(counts.any(axis=1), counts.sum(axis=1), np.nan)[:, None]
        chart = Chart("Confusion", naming.full(sweep, cell), "predicted", "true", TALL)
        class_matrix(chart, shares, data, "Blues", 0, counts / len(answers))
        yield chart.finished(
            "Numbers count test rows, as a mean over the final trials, with each class's total in brackets. "
            "The colour is the share of the true class."
        )


def _scatter(sweep: Sweep, cell: int) -> Iterator[Chart]:
    if answers := sweep.answers(cell).values():
        labels, predicted = (
            np.concatenate([each.column(name) for each in answers]) for name in ("label", "prediction")
        )
        shown = np.random.default_rng(0).permutation(len(labels))[:_MOST_POINTS]
        chart = Chart("Predicted against true", naming.full(sweep, cell), "true", "predicted", TALL)
        chart.axes.scatter(labels[shown], predicted[shown], 7, COLOURS[0], alpha=0.3, linewidths=0)
        ends = [labels.min(), labels.max()]
        chart.axes.plot(ends, ends, color=GREY, linewidth=0.9, linestyle="--")
        yield chart.finished(
            f"Up to {_MOST_POINTS:,} answers on test rows, drawn from all final trials. A perfect model lies "
            "on the diagonal, and one that knows nothing on a level line."
        )


def class_matrix(
    chart: Chart, values: Floats, data: DatasetInfo, colours: str, low: float, counts: Floats | None = None
) -> None:
    """A heat map of classes against classes, which stand together by coarse class, between lines.

    Values run from `low` to 1. `counts` are written in their place, unless they round to zero.
    """
    order = np.argsort(data.labels.coarse_of, kind="stable")
    values, size = values[np.ix_(order, order)], len(order)
    figure, axes = chart.figure, chart.axes
    image = axes.imshow(values, cmap=colours, vmin=low, vmax=1, interpolation="nearest")
    figure.colorbar(image, ax=axes, shrink=0.7, aspect=28).ax.set_frame_on(False)
    axes.grid(False)
    axes.set_frame_on(False)
    named = range(size if size <= _MOST_NAMED else 0)
    names = [short(data.labels.names[order[place]], 20) for place in named]
    axes.set_xticks(named, names, rotation=90 if size > 8 else 35, ha="center" if size > 8 else "right")
    totals = [""] * size if counts is None else [f" ({total:,.0f})" for total in counts.sum(axis=1)[order]]
    axes.set_yticks(named, [name + total for name, total in zip(names, totals, strict=False)])
    axes.tick_params(length=0, labelsize=min(9, 185 / size))
    if len(set(data.labels.coarse_of)) < size:
        for edge in np.flatnonzero(np.diff(np.array(data.labels.coarse_of)[order])) + 0.5:
            axes.axhline(edge, color=INK, linewidth=0.6)
            axes.axvline(edge, color=INK, linewidth=0.6)
    if counts is None:
        written, digits, wanted = values, 2, np.isfinite(values) & (size <= _MOST_NUMBERED)
    else:
        written, digits = counts[np.ix_(order, order)], 0
        wanted = (written > 0.5) & (size <= _MOST_COUNTED)
    for row, column in np.argwhere(wanted):
        colour = "white" if abs(values[row, column]) > 0.6 else "black"
        text, points = f"{written[row, column]:z.{digits}f}", min(9, (56 if digits else 95) / size)
        axes.text(column, row, text, ha="center", va="center", color=colour, size=points)
