"""Which unlabelled rows are most worth a label. Imports without torch."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from models.errors import ModelError
from models.settings.declaration import suggest
from models.types import Answers


def _margin(answers: Answers) -> NDArray[np.float32]:
    ordered = np.sort(answers.probabilities, axis=1)
    return 1 - (ordered[:, -1] - ordered[:, -2])


_SCORES: Mapping[str, Callable[[Answers], NDArray[np.float32]]] = {
    "entropy": lambda answers: answers.total,
    "margin": _margin,
    "bald": lambda answers: answers.epistemic,
    "variance": lambda answers: answers.variance,
}

ACQUISITIONS = ("random", *_SCORES)


def acquisition_scores(
    answers: Answers, acquire: str, generator: np.random.Generator | None = None
) -> NDArray[np.float32]:
    """[rows]: label the highest first. `bald` and `variance` are all zero for a plain model."""
    if acquire not in ACQUISITIONS:
        raise ModelError(f"acquire cannot be {acquire!r}: {suggest(acquire, ACQUISITIONS)}")
    if acquire == "random":
        return (generator or np.random.default_rng()).random(len(answers.prediction), np.float32)
    return _SCORES[acquire](answers)
