"""Which cells the charts show, and the colour and marker that each keeps in all of them."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.judge import sign
from search.comparison.selection import validation_scores
from search.comparison.sweep import Sweep
from search.deciding.baselines import GROUP_AXES
from search.reporting.charts.canvas import style_of

MOST_LINES = 6
"""In a chart that shows only some of a group's cells."""
_DASHES = ("-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)), (0, (6, 1)))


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
        seen[naming.kind(sweep, cell)] += 1
        rank[cell] = seen[naming.kind(sweep, cell)]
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


def styled(
    sweep: Sweep, cells: Sequence[int], without: Collection[str] = GROUP_AXES
) -> list[tuple[int, str, dict[str, Any]]]:
    """Each cell, with its name apart from these axes, and its style.

    A method has one colour in every chart, whichever others stand beside it, and its further arms differ in
    marker and dashes. Where the study has a single method, each arm has a colour.
    """
    arms: dict[str, dict[str, int]] = {}
    for cell in range(len(sweep.cells)):
        own = arms.setdefault(naming.kind(sweep, cell), {})
        own.setdefault(naming.arm(sweep, cell, without), len(own))
    found = []
    for cell in cells:
        kind, name = naming.kind(sweep, cell), naming.arm(sweep, cell, without)
        place, arm = list(arms).index(kind), arms[kind][name]
        further = {"marker": style_of(place + arm)["marker"], "linestyle": _DASHES[arm % len(_DASHES)]}
        found.append((cell, name, style_of(place) | further if len(arms) > 1 else style_of(arm)))
    return found
