"""Each metric's name, title and direction. Imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """How to show a figure, and which way is better."""

    title: str
    maximize: bool
    geometry: bool = False
    """Describes the test rows' vectors and not the answers, so nothing can be tuned on it."""


METRICS: Mapping[str, Metric] = {
    "accuracy": Metric("Accuracy", maximize=True),
    "macro_f1": Metric("Macro F1", maximize=True),
    "weighted_f1": Metric("Weighted F1", maximize=True),
    "nll": Metric("NLL", maximize=False),
    "brier": Metric("Brier score", maximize=False),
    "ece": Metric("Calibration error", maximize=False),
    "joint_nll": Metric("Joint NLL", maximize=False),
    "mean_cosine": Metric("Mean cosine", maximize=False, geometry=True),
    "singular_median": Metric("Median singular value", maximize=True, geometry=True),
    "singular_variance": Metric("Variance of singular values", maximize=False, geometry=True),
    "singular_skewness": Metric("Skewness of singular values", maximize=False, geometry=True),
}

SCORES: tuple[str, ...] = tuple(name for name, metric in METRICS.items() if not metric.geometry)
"""The metrics that validation rows get."""
