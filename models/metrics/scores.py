"""How good a model's probabilities are. Written out, since scikit-learn is slow to import in each worker."""

import numpy as np
from numpy.typing import NDArray

_BINS = 15


def label_scores(
    probabilities: NDArray[np.float32], labels: NDArray[np.int64], weights: NDArray[np.float64]
) -> dict[str, float]:
    """Accuracy, both F1s, the Brier score and the calibration error. `weights` sum to 1."""
    rows, classes = probabilities.shape
    predicted = probabilities.argmax(1)
    right = weights * (predicted == labels)
    support = np.bincount(labels, weights, classes)
    mentions = support + np.bincount(predicted, weights, classes)
    seen = mentions > 0
    f1 = 2 * np.bincount(labels, right, classes)[seen] / mentions[seen]
    errors = probabilities.astype(np.float64)
    confidence = errors[np.arange(rows), predicted]
    errors[np.arange(rows), labels] -= 1
    bins = np.minimum((confidence * _BINS).astype(np.int64), _BINS - 1)
    return {
        "accuracy": float(np.average(predicted == labels, weights=weights / weights.max())),
        "macro_f1": float(f1.mean()),
        "weighted_f1": float(np.average(f1, weights=support[seen])),
        "brier": float(weights @ np.square(errors).sum(1)),
        "ece": float(np.abs(np.bincount(bins, right - weights * confidence)).sum()),
    }
