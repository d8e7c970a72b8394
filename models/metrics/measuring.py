"""The scores that a trial records, whatever kind of model it trained."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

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
def usual_scores(rows: Scored, pairs: Floats) -> list[dict[str, float]]:
    """`SCORES` for each trial. `rows` has an axis of trials, and so have the joint NLLs of the `pairs`."""
    joint = joint_score(rows.nlls, pairs, rows.sums.weights)
    columns = [(joint if name == "joint_nll" else FORMULAS[name].of(rows)).tolist() for name in SCORES]
    return [dict(zip(SCORES, own, strict=True)) for own in zip(*columns, strict=True)]


def requested_scores(
    metrics: Iterable[str | OwnMetric], target: Target, rows: Rows, found: Predictions
) -> dict[str, float]:
    """Empty for a trial that diverged, which its usual scores show."""
    if not metrics or not np.isfinite(found.probabilities).all():
        return {}
    scored = target.scored(rows.labels, found.probabilities, rows.weights, found.prediction)
    return {key_of(metric): float(formula_of(metric).of(scored)) for metric in metrics}


def ood_auroc(known: Answers, unknown: Answers, *weights: Floats | None) -> dict[str, float]:
    rows = known_and_unknown(known.novelty, unknown.novelty, *weights)
    return {"ood_auroc": float(FORMULAS["ood_auroc"].of(rows))}


def entropy(target: Target, probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    tiny = np.finfo(np.float32).tiny
    return np.asarray(target.entropy(probabilities, lambda p: -p * np.log(np.maximum(p, tiny)), -1) + 0.0)
