"""The scores that a trial records, whatever kind of model it trained."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.errors import ModelError
from models.metrics.declared import SCORES
from models.metrics.joint import joint_score
from models.metrics.own import OwnMetric, formula_of, key_of
from models.metrics.scored import Scored
from models.metrics.scores import FORMULAS
from models.metrics.sums import Floats
from models.targets import Target
from models.targets.one import known_and_unknown
from models.types import Answers, Predictions, Rows


@np.errstate(all="ignore")  # The caller reports a trial that diverged.
def usual_scores(rows: Scored, nlls: Floats, pairs: Floats) -> list[dict[str, float]]:
    """`SCORES` for each trial. `rows` has an axis of trials, and so have the two columns of `row_nlls`."""
    joint = joint_score(nlls, pairs, rows.sums.weights)
    columns = [(joint if name == "joint_nll" else FORMULAS[name].of(rows)).tolist() for name in SCORES]
    return [dict(zip(SCORES, own, strict=True)) for own in zip(*columns, strict=True)]


def requested_scores(
    metrics: Sequence[str | OwnMetric], target: Target, rows: Rows, found: Predictions, errors: list[str]
) -> dict[str, float]:
    """A metric that fails gives NaN and adds to `errors`, since the training is sound without it."""
    if not metrics:
        return {}
    scored = target.scored(rows.labels, found.probabilities, rows.weights, found.prediction)
    scores = dict.fromkeys(map(key_of, metrics), math.nan)
    # A trial that diverged has no answers, as its usual scores show.
    for metric in metrics if np.isfinite(found.probabilities).all() else ():
        try:
            scores[key_of(metric)] = float(formula_of(metric).of(scored))
        except ModelError as error:
            errors.append(str(error))
    return scores


def ood_auroc(known: Answers, unknown: Answers, *weights: Floats | None) -> dict[str, float]:
    rows = known_and_unknown(known.novelty, unknown.novelty, *weights)
    return {"ood_auroc": float(FORMULAS["ood_auroc"].of(rows))}


def entropy(target: Target, probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    tiny = np.finfo(np.float32).tiny
    return np.asarray(target.entropy(probabilities, lambda p: -p * np.log(np.maximum(p, tiny)), -1) + 0.0)
