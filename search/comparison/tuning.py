"""What the tuning tried and chose: points of the search, each cell's winners, and the Pareto front."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search.comparison.estimates import with_companions
from search.comparison.judge import sign
from search.comparison.sweep import Sweep
from search.deciding.finals import Floats

EDGE = 0.05
"""The share of a range, at each end, that counts as its edge."""


@dataclass(frozen=True)
class Points:
    """Settings that were scored on validation rows. A tuning trial's seeds are averaged."""

    cell: NDArray[np.int64]
    repeat: NDArray[np.int64]
    number: NDArray[np.int64]
    """-1 for a cell with no tuning, whose final trials stand in."""
    row: NDArray[np.int64]
    """One of its rows in `Sweep.trials`."""
    scores: dict[str, Floats]
    """The objectives, and with joint NLL the metrics that must stand beside it."""


def scored_points(sweep: Sweep) -> Points:
    """Those whose every seed is ok, ordered by cell, repeat and number. Finalists' reruns are left out."""
    untuned = np.array([not (cell.info.space or cell.further) for cell in sweep.cells], bool)[sweep.cell_of]
    rows = np.flatnonzero(
        np.where(
            untuned, sweep.having(stage="final", status="ok"), sweep.having(stage="tune") & ~sweep.is_rerun
        )
    )
    keys = np.stack([sweep.cell_of, np.where(untuned, 0, sweep.column("repeat")), sweep.column("number")], 1)
    keys, first, point_of = np.unique(keys[rows], axis=0, return_index=True, return_inverse=True)
    ok = sweep.having(status="ok")
    means = {}
    for metric in with_companions([*sweep.objectives, sweep.tuned_on]):
        values = np.where(ok, sweep.trial_scores("validation", metric), np.nan)[rows]
        means[metric] = np.bincount(point_of, values) / np.bincount(point_of)
    whole = ~np.isnan([means[metric] for metric in sweep.objectives]).any(axis=0)
    cell, repeat, number = keys[whole].T
    return Points(cell, repeat, number, rows[first][whole], {m: found[whole] for m, found in means.items()})


def tuned_values(sweep: Sweep, cell: int, row: int) -> dict[str, Any]:
    settings = json.loads(sweep.trials["settings"][row].as_py())
    return {name: settings[name] for name in sweep.cells[cell].info.space if name in settings}


def chosen_values(sweep: Sweep, cell: int) -> dict[int, dict[str, Any]]:
    """The tuned settings that the cell's final trials ran with, by repeat."""
    rows = sweep.finals[cell].max(axis=1).tolist()
    return {repeat: tuned_values(sweep, cell, row) for repeat, row in enumerate(rows) if row >= 0}


def at_edges(sweep: Sweep, cell: int, values: dict[str, Any]) -> dict[str, str]:
    """`low` or `high` for each tuned number at an end of its range, or of three or more choices."""
    found = {}
    for name, value in values.items():
        space = sweep.cells[cell].info.space[name]
        ends = space.get("choices") or [space["low"], space["high"]]
        if any(type(end) not in (int, float) for end in [value, *ends]) or min(ends) == max(ends):
            continue
        if space.get("choices") and len(ends) < 3:
            continue
        scale = log if space.get("log") else float
        place = (scale(value) - scale(min(ends))) / (scale(max(ends)) - scale(min(ends)))
        margin = 0 if space.get("choices") else EDGE
        # A range that starts at zero usually cannot go lower.
        if place <= margin and min(ends) != 0:
            found[name] = "low"
        elif place >= 1 - margin:
            found[name] = "high"
    return found


def undominated(gains: Floats) -> NDArray[np.intp]:
    """The rows of [points, objectives] that no other beats on all at once, best on the first one first."""
    left = np.lexsort(-gains.T[::-1])
    front = []
    while len(left):
        head, left = left[0], left[1:]
        front.append(head)
        left = left[(gains[left] > gains[head]).any(axis=1) | (gains[left] == gains[head]).all(axis=1)]
    return np.array(front, np.intp)


def pareto_front(sweep: Sweep, points: Points, cells: Sequence[int]) -> list[int]:
    """The positions in `points` of each group's front."""
    gains = np.stack([sign(metric) * points.scores[metric] for metric in sweep.objectives], axis=1)
    front: list[int] = []
    for group in sweep.groups(cells):
        members = np.flatnonzero(np.isin(points.cell, group))
        front += members[undominated(gains[members])].tolist()
    return front
