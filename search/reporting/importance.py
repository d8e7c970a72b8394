"""How much each tuned setting mattered."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance
from sklearn.model_selection import KFold

from search.comparison.values import show
from search.deciding.finals import Floats

FEWEST_TRIALS = 12
_MOST_TRIALS = 1000


def importance(
    tried: Sequence[Mapping[str, Any]], scores: Floats, searches: Sequence[int]
) -> dict[str, float]:
    """The share of variance that each setting explains, by shuffling it under a random forest, held out.

    Trials are pooled over `searches` by their rank within their own, so that neither a strong cell nor a
    diverged trial drowns the rest.
    """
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
    if all(value is None or type(value) in (int, float) for value in values):
        return np.array(values, float)
    return np.unique([show(value) for value in values], return_inverse=True)[1].astype(float)
