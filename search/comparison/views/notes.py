"""What a reader must know to trust a table of scores."""

from collections.abc import Iterator, Sequence

import numpy as np

from models.metrics.declared import is_own, metric_of
from search.comparison import grid
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats
from search.comparison.estimates import nearness
from search.comparison.grid import Grid
from search.comparison.judge import sign
from search.comparison.sentences import advice
from search.comparison.wording import counted, listed
from search.deciding.baselines import ROW_AXES


def notes(analysis: Analysis, across: Sequence[str]) -> list[str]:
    """`across` are the axes across the top."""
    return [
        *_everywhere(analysis, across),
        *_scores(analysis),
        *_differences(analysis),
        *_no_rows(analysis),
        *_baseline(analysis),
        *one_tuning(analysis),
        *advice(analysis),
        *_winner(analysis),
        *_published(analysis),
        *caveats(analysis),
    ]


def caption(analysis: Analysis, has_verdicts: bool) -> list[str]:
    """The notes that belong in a paper."""
    baseline = [f"The baseline is {analysis.baselines.name(analysis.describe)}."] if _pairs(analysis) else []
    return [
        *_directions(analysis),
        *_scores(analysis),
        *_differences(analysis) * has_verdicts,
        *_no_rows(analysis),
        *baseline * has_verdicts,
        *one_tuning(analysis),
        *_published(analysis),
        *caveats(analysis),
    ]


def one_tuning(analysis: Analysis) -> list[str]:
    estimates = analysis.leading.values()
    if not analysis.is_tuned_once or not any(each.verdict or each.ranks for each in estimates):
        return []
    is_all = analysis.tuned == analysis.shown and not analysis.sweep.by_repeat[analysis.shown].any()
    which = "Each cell was" if is_all else "Some cells were"
    return [f"{which} tuned once, so a verdict is about those settings and not about the method."]


def legend(analysis: Analysis, grids: Sequence[Grid], reference: str = "the baseline") -> dict[str, str]:
    """The meanings of the marks that these grids have."""
    used = {mark for each in grids for mark in each.marks}
    sweep, metric = analysis.sweep, analysis.metric
    groups = [sweep.names.axis(axis, analysis.options.for_paper) for axis in sweep.group_axes(analysis.shown)]
    margins = (
        analysis.numbers(each).size(sweep.margin(each)) for each in analysis.metrics if sweep.margin(each)
    )
    is_uneven = sweep.is_sequential and any(
        len(set(sweep.runs[cells])) > 1 for cells in analysis.rivals.values()
    )
    shared = ", on the repeats that the cells share" * is_uneven
    near = analysis.numbers(metric).size(nearness(sweep, metric))
    which = f" {sweep.names.in_sentence(metric)}" * (len(analysis.metrics) > 1)
    meanings = {
        grid.BEST: (f"best at equal {listed(groups)}" if groups else "best") + shared,
        grid.TIED: f"shown to be within {near} of the best{which}",
        grid.UNTESTED: "not tested against the best",
        grid.BETTER: f"better than {reference}",
        grid.WORSE: f"worse than {reference}",
        grid.EQUIVALENT: f"equivalent to {reference}, within ±{next(margins, 0)}",
        grid.REVERSED: "changes sign",
        grid.COLLAPSES: "had trials that collapsed to one answer",
        grid.UNFINISHED: "unfinished",
        grid.FAILURES: "had failed trials",
    }
    return {mark: meaning for mark, meaning in meanings.items() if mark in used}


def _everywhere(analysis: Analysis, across: Sequence[str]) -> Iterator[str]:
    estimates = analysis.leading.values()
    budgets = [name for name in analysis.sweep.group_axes(analysis.shown) if name not in (*ROW_AXES, *across)]
    if budgets and any(len(estimate.ranks) > 1 and estimate.rank for estimate in estimates):
        yield f"A cell with no {listed(budgets)} competes at each value, and has its best mark."


def _directions(analysis: Analysis) -> Iterator[str]:
    """The title gives that of the first metric."""
    first, *further = analysis.metrics
    if others := [analysis.sweep.names.in_sentence(each) for each in further if sign(each) != sign(first)]:
        yield f"For {listed(others)}, {'lower' if sign(first) > 0 else 'higher'} is better."


def _scores(analysis: Analysis) -> Iterator[str]:
    estimates = analysis.leading.values()
    counts = sorted({estimate.score.n for estimate in estimates} - {0})
    if not counts:
        has_ended = bool(analysis.with_results)
        metric = analysis.metric
        cause = ": it needs labels under data.unknown" * metric_of(metric).needs_unknown
        name = analysis.sweep.metric_names.get(metric, metric)
        yield f"No trial has measured {name}{cause}." if has_ended else "No final trial has finished yet."
        return
    over = ("up to " if len(counts) > 1 else "") + counted(counts[-1], analysis.unit)
    if analysis.unit == "seed" and analysis.sweep.by_repeat[analysis.shown].any():
        over += " or repeats"
        yield "A cell with repeats and one without are compared only on the seeds of the first repeat."
    if analysis.options.interval == "seeds" or not analysis.sweep.has_data:
        over += ", on these test rows" * analysis.sweep.has_data
    elif counts == [1]:
        over = f"the test rows, from {over}"
    else:
        over += " and the test rows"
    fresh = " Each repeat has its own tuning." if analysis.tuned and not analysis.is_tuned_once else ""
    yield f"Mean ± 95% interval over {over}.{fresh}"


def _differences(analysis: Analysis) -> list[str]:
    if not any(estimate.diff.is_tested for estimate in analysis.leading.values()):
        return []
    rounds = " and rounds" if analysis.sweep.is_sequential else ""
    rows = ", the test rows and collapses" * analysis.sweep.has_data
    return [
        f"Differences are paired. Their intervals give the verdicts: they count the {analysis.unit}s"
        f"{rows}, and hold for all comparisons{rounds} at once."
    ]


def _no_rows(analysis: Analysis) -> Iterator[str]:
    for metric in analysis.metrics:
        finals = (analysis.judge.finals(metric, cell) for cell in analysis.shown)
        if any((np.isnan(each.floors) & ~np.isnan(each.scores)).any() for each in finals):
            name = analysis.sweep.metric_names.get(metric, metric)
            cause = "predictions are missing, or a test split is a single row or group"
            if metric_of(metric).geometry:
                cause = "it has no value for each row"
            elif is_own(metric):
                cause = f"it was not run on the predictions, as `--metric {name}` would"
            yield f"In {name}, some intervals lack the test rows and so give no verdict: {cause}."


def _pairs(analysis: Analysis) -> list[tuple[int, int]]:
    baselines = analysis.baselines
    return [(cell, int(baselines.of[cell])) for cell in analysis.shown if baselines.of[cell] >= 0]


def _baseline(analysis: Analysis) -> Iterator[str]:
    """The answer names it, so this says only what needs explaining."""
    baselines, cells, pairs = analysis.baselines, analysis.sweep.cells, _pairs(analysis)
    if pairs and baselines.assumed:
        yield "The study names no baseline, so the first value serves as one."
    unread = [
        name
        for name in analysis.sweep.axes
        if not any(name in stated for stated in baselines.values)
        and any(cells[own].axes[name] is None and cells[other].axes[name] is not None for own, other in pairs)
    ]
    if unread:
        yield f"A cell with no {listed(unread)} is compared at the first value."


def _winner(analysis: Analysis) -> Iterator[str]:
    sweep, rivals = analysis.sweep, analysis.rivals
    hosts = [host for host in analysis.winner_among if len(rivals[host]) > 1]
    if len(hosts) == 1:
        (host,) = hosts
        budget = sweep.budget(host) if len(rivals[host]) < len(analysis.shown) else ""
        where = budget and f" at {budget}"
        winner = sweep.label(analysis.winner_among[host], analysis.describe)
        yield f"Winner on validation rows{where}: {winner}."


def _published(analysis: Analysis) -> Iterator[str]:
    if not analysis.options.published:
        return
    figures = [
        found[cell] for found in analysis.published.values() for cell in analysis.shown if cell in found
    ]
    sources = list(dict.fromkeys(f"table {figure.table} of {figure.source}" for figure in figures))
    if sources:
        yield f"Published: {listed(sources)}, on the authors' own data, encoder and recipe."
        if any(figure.metric.startswith("singular") for figure in figures):
            yield "The paper does not say how it scales singular values, so only their order compares."
    else:
        yield "No published figure is for one of these cells' own method."
