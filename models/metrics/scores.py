"""How good a model's probabilities are. Written out, since scikit-learn is slow to import in each worker."""

import numpy as np
from numpy.typing import NDArray

from models.metrics.ranking import aurc

_BINS = 15


def label_scores(
    probabilities: NDArray[np.float32], labels: NDArray[np.int64], weights: NDArray[np.float64]
) -> dict[str, NDArray[np.float64]]:
    """Accuracy, both F1s, the Brier score, the calibration error and AURC. `weights` sum to 1.

    probabilities: [rows, classes]; labels and weights: [rows]. An axis of trials may come first.
    """
    classes = probabilities.shape[-1]
    predicted = probabilities.argmax(-1)
    right = weights * (predicted == labels)
    support = _sums(labels, weights, classes)
    mentions = support + _sums(predicted, weights, classes)
    seen = mentions > 0
    f1 = 2 * _sums(labels, right, classes) / np.where(seen, mentions, 1)
    errors = probabilities.astype(np.float64)
    confidence = np.take_along_axis(errors, predicted[..., None], -1)[..., 0]
    errors[(*np.indices(labels.shape, sparse=True), labels)] -= 1
    # The lower limit is for a trial that has diverged, whose confidence is no number.
    bins = (confidence * _BINS).astype(np.int64).clip(0, _BINS - 1)
    counts = weights / weights.max(-1, keepdims=True)
    return {
        "accuracy": (counts * (predicted == labels)).sum(-1) / counts.sum(-1),
        "macro_f1": f1.sum(-1) / seen.sum(-1),
        "weighted_f1": (f1 * support).sum(-1) / support.sum(-1),
        "brier": (weights * np.square(errors).sum(-1)).sum(-1),
        "ece": np.abs(_sums(bins, right - weights * confidence, _BINS)).sum(-1),
        "aurc": aurc(confidence, predicted != labels, weights),
    }


def _sums(kinds: NDArray[np.int64], weights: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """[..., count]: the weight of the rows of each kind."""
    by_trial = kinds.reshape(-1, kinds.shape[-1])
    places = by_trial + count * np.arange(len(by_trial))[:, None]
    sums = np.bincount(places.ravel(), weights.ravel(), count * len(by_trial))
    return np.asarray(sums, np.float64).reshape(*kinds.shape[:-1], count)
