"""How much each tuned setting mattered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from search.comparison import naming
from search.comparison.judge import sign
from search.comparison.sweep import Sweep
from search.comparison.tuning import Points, candidates, tuned_values
from search.comparison.values import show
from search.deciding.finals import Floats

FEWEST_TRIALS = 12
_MOST_TRIALS = 1000


@dataclass(frozen=True)
class Pool:
    """The tunings of one method or variant on one data set."""

    sweep: Sweep
    cells: list[int]
    points: Points
    """Their candidates that ran to their end, or were pruned."""

    @property
    def trials(self) -> int:
        return len(self.points.row)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for cell in self.cells for name in self.sweep.cells[cell].info.space))

    def shares(self) -> dict[str, float]:
        """As `importance`, with the pruned candidates ranked last. Empty with too few trials."""
        sweep, points = self.sweep, self.points
        tried = [tuned_values(sweep, *place) for place in zip(points.cell, points.row, strict=True)]
        if self.trials < FEWEST_TRIALS or not any(tried):
            return {}
        ranks = np.unique(sign(sweep.tuned_on) * points.scores[sweep.tuned_on], return_inverse=True)[1]
        searches = points.cell * sweep.finals.shape[1] + points.repeat
        return importance(tried, ranks - self.trials * (points.status == "pruned"), searches.tolist())


def pools(sweep: Sweep, cells: Sequence[int]) -> list[Pool]:
    """Of these tuned cells."""
    found: dict[tuple[str, str], list[int]] = {}
    for cell in cells:
        found.setdefault((sweep.cells[cell].dataset, naming.kind(sweep, cell)), []).append(cell)
    points = candidates(sweep, [sweep.tuned_on])
    counts = np.isin(points.status, ["ok", "pruned"]) & ~np.isnan(points.scores[sweep.tuned_on])
    return [Pool(sweep, own, points.only(counts & np.isin(points.cell, own))) for own in found.values()]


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
