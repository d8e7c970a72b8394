"""What the tuning tried and chose: its points, the winners, the Pareto front, and which settings mattered."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, log, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from search.comparison import naming
from search.comparison.estimates import with_companions
from search.comparison.judge import sign
from search.comparison.sweep import Sweep, grouped
from search.comparison.values import show
from search.deciding.finals import Floats
from search.scheduling.rating import undominated

EDGE = 0.05
"""The share of a range, at each end, that counts as its edge."""
_STATUSES = ("ok", "pruned", "pending", "failed")
"""A point has the last of these that any of its trials has."""

FEWEST_TRIALS = 12
_MOST_TRIALS = 1000


class TriedPoint(NamedTuple):
    """Settings that were tried on validation rows. Lists of them are ordered by cell, repeat and number."""

    cell: int
    repeat: int
    number: int
    """-1 for a cell with no tuning, whose final trials stand in."""
    row: int
    """One of its rows in `Sweep.trials`."""
    status: str
    seeds: int
    """How many of its trials have ended with a score."""
    scores: dict[str, float]
    """By metric, the mean of those trials."""


def candidates(sweep: Sweep, metrics: Sequence[str]) -> list[TriedPoint]:
    """Every point that a tuning has proposed, however it ended. A finalist has all its seeds."""
    return _gathered(sweep, sweep.having(stage="tune"), metrics)


def scored_points(sweep: Sweep) -> list[TriedPoint]:
    """Those whose every seed is ok, without finalists' reruns.

    Their scores are the objectives, and with joint NLL the metrics that must stand beside it.
    """
    untuned = np.array([not (cell.info.space or cell.further) for cell in sweep.cells], bool)[sweep.cell_of]
    finals, tuning = sweep.having(stage="final", status="ok"), sweep.having(stage="tune") & ~sweep.is_rerun
    metrics = with_companions([*sweep.objectives, sweep.tuned_on])
    found = _gathered(sweep, np.where(untuned, finals, tuning), metrics)
    whole = (point for point in found if point.status == "ok")
    return [point for point in whole if not any(isnan(point.scores[each]) for each in sweep.objectives)]


def _gathered(sweep: Sweep, wanted: NDArray[np.bool_], metrics: Sequence[str]) -> list[TriedPoint]:
    rows = np.flatnonzero(wanted)
    repeats = np.where(sweep.having(stage="tune"), sweep.column("repeat"), 0)
    keys = np.stack([sweep.cell_of, repeats, sweep.column("number")], 1)[rows]
    keys, first, point_of = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    having = {status: sweep.having(status=status)[rows] for status in _STATUSES}
    last = np.zeros(len(keys), int)
    for place, status in enumerate(_STATUSES):
        last[point_of[having[status]]] = place
    is_scored = having["ok"] | having["pruned"]
    seeds = np.bincount(point_of[is_scored], minlength=len(keys))
    means = {}
    for metric in metrics:
        sums = np.bincount(point_of, np.where(is_scored, sweep.trial_scores("validation", metric)[rows], 0))
        means[metric] = (sums / np.where(seeds, seeds, np.nan)).tolist()
    scores = (dict(zip(means, own, strict=True)) for own in zip(*means.values(), strict=True))
    statuses = (_STATUSES[place] for place in last)
    return list(map(TriedPoint, *keys.T.tolist(), rows[first].tolist(), statuses, seeds.tolist(), scores))


def winning_numbers(sweep: Sweep) -> dict[tuple[int, int], int]:
    """The point that each finished tuning chose, by its cell and repeat. Its final trials say which."""
    is_final = sweep.having(stage="final")
    columns = (sweep.cell_of, sweep.column("repeat"), sweep.column("number"))
    finals = zip(*(column[is_final].tolist() for column in columns), strict=True)
    return {(sweep.cells[cell].tuner, repeat): number for cell, repeat, number in finals}


def tuners(sweep: Sweep, cells: Iterable[int]) -> list[int]:
    """The cells whose tuning trials these use."""
    return list(dict.fromkeys(sweep.cells[cell].tuner for cell in cells if sweep.cells[cell].info.space))


def settings_at(sweep: Sweep, row: int) -> dict[str, Any]:
    """All that a trial read. Empty until it has ended."""
    return dict(json.loads(sweep.trials["settings"][row].as_py() or "{}"))


def tuned_values(sweep: Sweep, cell: int, row: int) -> dict[str, Any]:
    settings = settings_at(sweep, row)
    return {name: settings[name] for name in sweep.cells[cell].info.space if name in settings}


def chosen_values(sweep: Sweep, cell: int) -> dict[int, dict[str, Any]]:
    """The tuned settings that the cell's final trials ran with, by repeat."""
    rows = sweep.finals[cell].max(axis=1).tolist()
    return {repeat: tuned_values(sweep, cell, row) for repeat, row in enumerate(rows) if row >= 0}


@dataclass(frozen=True)
class Choice:
    """What a cell's tunings come to."""

    cell: int
    by_repeat: dict[int, dict[str, Any]]
    repeat: int
    """The one whose winner lies nearest to the others'. For one setting, that is the median or the mode.

    Each setting's own median could make a combination that never won, or that cannot be trained.
    """

    @property
    def values(self) -> dict[str, Any]:
        return self.by_repeat[self.repeat]


def choice(sweep: Sweep, cell: int) -> Choice | None:
    """None for a cell that tunes nothing, or has no finished final trial."""
    space = sweep.cells[cell].info.space
    if not space or not (chosen := chosen_values(sweep, cell)):
        return None
    distances = np.zeros(len(chosen))
    for name, dimension in space.items():
        values = [each.get(name) for each in chosen.values()]
        places = np.array([_place(dimension, value) for value in values])
        words = np.array(list(map(show, values)))
        gaps = np.abs(places[:, None] - places)
        distances += np.where(np.isnan(gaps), words[:, None] != words, gaps).sum(axis=1)
    return Choice(cell, chosen, list(chosen)[np.argmin(distances.round(9))])


def at_edges(sweep: Sweep, cell: int, values: dict[str, Any]) -> dict[str, str]:
    """`low` or `high` for each tuned number at an end of its range, or of three or more choices."""
    found = {}
    for name, value in values.items():
        space = sweep.cells[cell].info.space[name]
        if space.get("choices") and len(space["choices"]) < 3:
            continue
        place, margin = _place(space, value), 0 if space.get("choices") else EDGE
        # A range that starts at zero usually cannot go lower.
        if place <= margin and min(_ends(space)) != 0:
            found[name] = "low"
        elif place >= 1 - margin:
            found[name] = "high"
    return found


def _ends(space: Mapping[str, Any]) -> list[Any]:
    return list(space.get("choices") or [space["low"], space["high"]])


def _place(space: Mapping[str, Any], value: Any) -> float:
    """From 0 at the low end of a tuned number to 1 at the high end. NaN for anything else."""
    ends = _ends(space)
    if any(type(end) not in (int, float) for end in [value, *ends]) or min(ends) == max(ends):
        return nan
    if space.get("log") and value <= 0:
        return nan
    scale = log if space.get("log") else float
    return (scale(value) - scale(min(ends))) / (scale(max(ends)) - scale(min(ends)))


def pareto_front(sweep: Sweep, points: Sequence[TriedPoint], cells: Sequence[int]) -> list[TriedPoint]:
    """That of each group of these cells."""
    by_cell, front = grouped(points, lambda point: point.cell), list[TriedPoint]()
    signs = [sign(metric) for metric in sweep.objectives]
    for group in sweep.groups(cells):
        if members := [point for cell in group for point in by_cell.get(cell, ())]:
            scores = np.array([[point.scores[metric] for metric in sweep.objectives] for point in members])
            front += [members[at] for at in undominated(scores * signs)]
    return front


class Tunings(NamedTuple):
    """Those of one method or variant on one data set."""

    cells: list[int]
    names: list[str]
    """Of the settings that they tune."""
    points: list[TriedPoint]
    """Their candidates that ran to their end, or were pruned."""

    def shares(self, sweep: Sweep) -> dict[str, float]:
        """As `importance`, with the pruned candidates ranked last. Empty with too few trials."""
        tried = [tuned_values(sweep, point.cell, point.row) for point in self.points]
        if len(tried) < FEWEST_TRIALS or not any(tried):
            return {}
        gains = [sign(sweep.tuned_on) * point.scores[sweep.tuned_on] for point in self.points]
        is_pruned = np.array([point.status == "pruned" for point in self.points])
        ranks = np.unique(gains, return_inverse=True)[1] - len(tried) * is_pruned
        searches = [point.cell * sweep.finals.shape[1] + point.repeat for point in self.points]
        return importance(tried, ranks, searches)


def pooled_tunings(sweep: Sweep, cells: Sequence[int]) -> list[Tunings]:
    """Of these tuned cells."""
    ended = (point for point in candidates(sweep, [sweep.tuned_on]) if point.status in ("ok", "pruned"))
    points, found = [point for point in ended if not isnan(point.scores[sweep.tuned_on])], []
    for own in grouped(cells, lambda cell: (sweep.cells[cell].dataset, naming.kind(sweep, cell))).values():
        names = list(dict.fromkeys(name for cell in own for name in sweep.cells[cell].info.space))
        found.append(Tunings(own, names, [point for point in points if point.cell in own]))
    return found


def importance(
    tried: Sequence[Mapping[str, Any]], scores: Floats, searches: Sequence[int]
) -> dict[str, float]:
    """The share of variance that each setting explains, by shuffling it under a random forest, held out.

    Trials are pooled over `searches` by their rank within their own, so that neither a strong cell nor a
    diverged trial drowns the rest.
    """
    # These take longer to import than any other table takes to make.
    from scipy.stats import rankdata
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance
    from sklearn.model_selection import KFold

    names = list(dict.fromkeys(name for values in tried for name in values))
    features = np.stack([_encoded([values.get(name) for values in tried]) for name in names], axis=1)
    ranks = np.empty(len(scores))
    for search in set(searches):
        members = np.asarray(searches) == search
        ranks[members] = rankdata(scores[members]) / (members.sum() + 1)
    kept = np.random.default_rng(0).permutation(len(ranks))[:_MOST_TRIALS]
    features, ranks = features[kept], ranks[kept]
    lost = []
    for train, held in KFold(3).split(features):
        forest = RandomForestRegressor(30, min_samples_leaf=2, random_state=0).fit(
            features[train], ranks[train]
        )
        found = permutation_importance(
            forest, features[held], ranks[held], scoring="neg_mean_squared_error", n_repeats=4, random_state=0
        )
        lost.append(found.importances_mean)
    # Shuffling the only setting that matters adds twice the variance to the error.
    shares = np.clip(np.mean(lost, axis=0) / (2 * max(ranks.var(), 1e-12)), 0, 1)
    return dict(zip(names, shares.tolist(), strict=True))


def _encoded(values: Sequence[Any]) -> Floats:
    """A trial that did not read it gets another's value, or the gap would stand in for its `when`."""
    read = [value for value in values if value is not None]
    drawn = np.random.default_rng(0).integers(len(read), size=len(values))
    values = [read[other] if value is None else value for value, other in zip(values, drawn, strict=True)]
    if all(type(value) in (int, float) for value in values):
        return np.array(values, float)
    return np.unique([show(value) for value in values], return_inverse=True)[1].astype(float)
