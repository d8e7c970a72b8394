"""The cells that detailed pictures are drawn for."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from search.comparison.analysis import Analysis
from search.comparison.judge import sign
from search.comparison.naming import kind
from search.comparison.selection import validation_scores
from search.comparison.sweep import Sweep

MOST_LINES = 6
"""In a chart that shows only some of a group's cells."""


def validation_gains(sweep: Sweep) -> np.ndarray:
    """Each cell's mean on validation rows, signed so that more is better."""
    return np.asarray(np.nan_to_num(sweep.cell_means(_gains(sweep)), nan=-np.inf))


def _gains(sweep: Sweep) -> np.ndarray:
    """A function's final trials have only test scores, which serve to choose what is drawn."""
    metric = sweep.objectives[0]
    return sign(metric) * (
        validation_scores(sweep, metric) if sweep.has_data else sweep.trial_scores("test", metric)
    )


def by_interest(analysis: Analysis, group: Sequence[int]) -> list[int]:
    """The winner on validation rows, the baseline, each method's best cell, and then the rest."""
    sweep, seen, rank = analysis.sweep, Counter[str](), {}
    by_trial = sweep.at_finals(_gains(sweep))
    gains = sweep.on_equal_repeats(by_trial, group, validation_gains(sweep)[list(group)])
    for cell in (group[at] for at in np.argsort(-gains, kind="stable")):
        seen[kind(sweep, cell)] += 1
        rank[cell] = seen[kind(sweep, cell)]
    winner = next(iter(rank))
    return sorted(rank, key=lambda cell: (cell != winner, cell not in analysis.references, rank[cell]))


def groups(analysis: Analysis) -> list[list[int]]:
    """For each data set, the last of its largest sets of rivals with results, ordered by interest."""
    sweep, scored = analysis.sweep, analysis.with_results
    largest = [max(reversed(sweep.rivals(cells).values()), key=len) for cells in sweep.by_dataset(scored)]
    return [by_interest(analysis, group)[:MOST_LINES] for group in largest]


def with_details(analysis: Analysis) -> Iterator[tuple[list[int], list[int]]]:
    """Each of `groups`, and the cells with pictures of their own: a baseline or rival, and the winner."""
    for group in groups(analysis):
        winner, *rivals = group
        baseline = int(analysis.baselines.of[winner])
        other = [baseline] if baseline >= 0 and analysis.sweep.runs[baseline] else rivals[:1]
        yield sorted(group), [*other, winner]
