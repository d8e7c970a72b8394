"""Precision, recall and F1 of each class, from the stored predictions."""

import numpy as np

from search.comparison import wording
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats
from search.comparison.estimates import Means, summarise, units
from search.comparison.formats import Columns
from search.comparison.grid import Column, Entry, Grid, Page, number_column, text_column
from search.comparison.sweep import Sweep
from search.comparison.views import axes
from search.errors import StudyError


def class_scores(sweep: Sweep, cell: int) -> dict[str, Means]:
    """`support`, `precision`, `recall` and `f1`, each with an entry a class."""
    classes = len(sweep.cells[cell].data.labels.names)
    values = np.full((4, classes, *sweep.finals.shape[1:]), np.nan)
    for (repeat, seed), answers in sweep.answers(cell).items():
        hits, true, called = answers.scored(classes).counts
        ratios = np.stack([hits, hits, 2 * hits]) / np.maximum([called, true, true + called], 1)
        values[:, :, repeat, seed] = [true, *np.where(true > 0, ratios, np.nan)]
    by_repeat = np.full(classes, sweep.by_repeat[cell])
    return {
        name: summarise(units(found, by_repeat))
        for name, found in zip(("support", "precision", "recall", "f1"), values, strict=True)
    }


def _with_classes(analysis: Analysis) -> list[int]:
    cells = [cell for cell in analysis.shown if analysis.sweep.cells[cell].data.target.has_classes]
    if analysis.shown and not cells:
        raise StudyError("the labels are numbers, so there are no classes to score")
    return cells


def page(analysis: Analysis) -> Page:
    sweep, grids = analysis.sweep, []
    numbers = analysis.numbers("macro_f1", [1.0])
    for group in sweep.groups([cell for cell in _with_classes(analysis) if sweep.runs[cell]]):
        found = {cell: class_scores(sweep, cell) for cell in group}
        varying = sorted(axes.varying(sweep, group), key=list(sweep.axes).index)
        values = [
            Column(
                analysis.describe({name: sweep.cells[cell].axes[name] for name in varying}) or "F1",
                [
                    Entry(numbers.plain(mean), numbers.spread(half or np.nan))
                    for mean, half in zip(scores["f1"].mean, scores["f1"].half, strict=True)
                ],
            )
            for cell, scores in found.items()
        ]
        support = [wording.number(rows, 0) for rows in found[group[0]]["support"].mean]
        keys = [
            text_column("class", sweep.cells[group[0]].data.labels.names),
            number_column("rows", support),
        ]
        subject = "F1 of each class" + analysis.times("macro_f1")
        grids.append(Grid(axes.title(analysis, group, subject), keys, values))
    note = (
        f"Mean ± 95% interval over {analysis.unit}s, on these test rows: small classes are far less certain."
    )
    told = [note if grids else "No final trial has finished yet.", *caveats(analysis)]
    return Page(grids, told, caption=told)


def columns(analysis: Analysis) -> Columns:
    sweep, cells, rows = analysis.sweep, [], []
    for cell in _with_classes(analysis):
        scores = class_scores(sweep, cell)
        support = scores.pop("support").mean.tolist()
        for place, name in enumerate(sweep.cells[cell].data.labels.names):
            for metric, found in scores.items():
                mean, half = float(found.mean[place]), float(found.half[place])
                cells.append(cell)
                about = {"class": name, "support": support[place], "metric": metric, "n": int(found.n[place])}
                interval = {"ci_low": mean - half, "ci_high": mean + half}
                rows.append(about | {"mean": mean, "sd": float(found.sd[place])} | interval)
    return axes.data_columns(analysis, cells, rows)
