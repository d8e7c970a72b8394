"""Which unlabelled rows are most worth a label. Imports without torch."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from models.errors import ModelError
from models.settings.declaration import suggest
from models.targets import ONE_CLASS, SEVERAL_LABELS
from models.types import Predictions


def _margin(answers: Predictions) -> NDArray[np.float32]:
    margins = (SEVERAL_LABELS if answers.prediction.ndim == 2 else ONE_CLASS).margins(answers.probabilities)
    return np.asarray(1 - margins, np.float32)


_SCORES: Mapping[str, Callable[[Predictions], NDArray[np.float32]]] = {
    "entropy": lambda answers: answers.total,
    "margin": _margin,
    "diverse_margin": _margin,
    "bald": lambda answers: answers.epistemic,
    "variance": lambda answers: answers.variance,
}

ACQUISITIONS = ("random", *_SCORES)
CANDIDATES = 8
"""`diverse_margin` clusters this many times as many rows as it wants."""


def acquisition_scores(
    answers: Predictions, acquire: str, generator: np.random.Generator | None = None
) -> NDArray[np.float32]:
    """[rows]: label the highest first. `bald` and `variance` are all zero for a plain model.

    Those of `diverse_margin` only find its candidates, among which `varied` chooses.
    """
    if acquire not in ACQUISITIONS:
        raise ModelError(f"acquire cannot be {acquire!r}: {suggest(acquire, ACQUISITIONS)}")
    if acquire == "random":
        return (generator or np.random.default_rng()).random(len(answers.prediction), np.float32)
    return _SCORES[acquire](answers)


def varied(vectors: NDArray[np.float32], count: int, seed: int = 0) -> NDArray[np.int64]:
    """The positions, ascending, of the rows nearest the centres of `count` clusters found by k-means."""
    if len(vectors) <= count:
        return np.arange(len(vectors))
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import normalize
    from threadpoolctl import threadpool_limits

    directions = normalize(vectors - vectors.mean(0))
    # Several threads would add in an order of their own. The warning is of repeated texts.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        distances = KMeans(count, n_init=1, random_state=seed).fit_transform(directions)
    chosen: list[int] = []
    for to_centre in distances.T:
        to_centre[chosen] = np.inf
        chosen.append(int(to_centre.argmin()))
    return np.sort(chosen)
