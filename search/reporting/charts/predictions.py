"""Reliability diagrams, confusion matrices and scatter plots of numbers, from the stored predictions."""

from collections.abc import Iterator, Sequence

import numpy as np

from models.metrics.scores import BINS, confidence_bins
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.answers import read_answers
from search.deciding.finals import Floats
from search.reporting import focus
from search.reporting.charts.canvas import COLOURS, GREY, WIDTH, Chart, canvas, legend, points_only, styled
from search.reporting.charts.matrix import class_matrix
from search.store.predictions import Answers

_FEWEST_ROWS, _MOST_POINTS = 5, 2000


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
    sweep, detailed = analysis.sweep, focus.cells(analysis)
    for group in focus.groups(analysis):
        has_classes = sweep.cells[group[0]].data.target.has_classes
        if has_classes:
            yield from _reliability(analysis, sorted(group))
        for cell in detailed:
            if sweep.cells[cell].dataset == sweep.cells[group[0]].dataset:
                yield from (_confusion if has_classes else _scatter)(analysis, cell)


def _reliability(analysis: Analysis, cells: Sequence[int]) -> Iterator[Chart]:
    sweep, series = analysis.sweep, []
    has_several = sweep.cells[cells[0]].data.target.has_several
    titles = ("probability of a label", "share that has it") if has_several else ("confidence", "accuracy")
    figure, axes = canvas(*titles, height=0.85 * WIDTH)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.9, linestyle="--")
    for cell, arm, style in styled(sweep, cells):
        answers = list(read_answers(sweep, cell, ["probabilities"]).values())
        if answers:
            confidence, accuracy, share = reliability(answers)
            series.append((axes.plot(confidence, accuracy, markersize=3, **style)[0], arm))
            axes.scatter(confidence, accuracy, 250 * share, **points_only(style))
    legend(figure, series)
    caption = (
        "Below the diagonal a model is overconfident. Seeds are pooled; larger marks hold more rows, "
        f"and bins of under {_FEWEST_ROWS} rows are left out."
    )
    if series:
        yield Chart(naming.titled("Reliability", naming.place(sweep, cells)), caption, figure)


def _confusion(analysis: Analysis, cell: int) -> Iterator[Chart]:
    sweep, data = analysis.sweep, analysis.sweep.cells[cell].data
    answers = read_answers(sweep, cell, []).values()
    if answers and not data.target.has_several:
        counts = np.sum([each.confusion(len(data.labels.names)) for each in answers], axis=0)
        shares = counts / np.where(counts.any(axis=1), counts.sum(axis=1), np.nan)[:, None]
        figure = class_matrix(shares, data, "Blues", 0, "predicted", "true", counts / len(answers))
        caption = (
            "Numbers count test rows, as a mean over the final trials, with each class's total in brackets. "
            "The colour is the share of the true class."
        )
        yield Chart(naming.titled("Confusion", naming.full(sweep, cell)), caption, figure)


def _scatter(analysis: Analysis, cell: int) -> Iterator[Chart]:
    if answers := read_answers(analysis.sweep, cell, []).values():
        labels, predicted = (
            np.concatenate([each.column(name) for each in answers]) for name in ("label", "prediction")
        )
        shown = np.random.default_rng(0).permutation(len(labels))[:_MOST_POINTS]
        figure, axes = canvas("true", "predicted", height=0.85 * WIDTH)
        axes.scatter(labels[shown], predicted[shown], 7, COLOURS[0], alpha=0.3, linewidths=0)
        ends = [labels.min(), labels.max()]
        axes.plot(ends, ends, color=GREY, linewidth=0.9, linestyle="--")
        caption = (
            f"Up to {_MOST_POINTS:,} answers on test rows, drawn from all final trials. A perfect model lies "
            "on the diagonal, and one that knows nothing on a level line."
        )
        yield Chart(
            naming.titled("Predicted against true", naming.full(analysis.sweep, cell)), caption, figure
        )
