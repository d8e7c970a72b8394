"""Each metric's name, title and direction. Imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Metric:
    """How to show a figure, and which way is better."""

    title: str
    maximize: bool
    geometry: bool = False
    """Describes the test rows' vectors and not the answers, so nothing can be tuned on it."""
    span: float = inf
    """It runs from 0 to this."""
    needs_unknown: bool = False
    """Only a trial with rows of unknown classes has it."""


METRICS: Mapping[str, Metric] = {
    "accuracy": Metric("Accuracy", maximize=True, span=1),
    "macro_f1": Metric("Macro F1", maximize=True, span=1),
    "weighted_f1": Metric("Weighted F1", maximize=True, span=1),
    "nll": Metric("NLL", maximize=False),
    "brier": Metric("Brier score", maximize=False, span=2),
    "ece": Metric("Calibration error", maximize=False, span=1),
    "joint_nll": Metric("Joint NLL", maximize=False),
    "aurc": Metric("AURC", maximize=False, span=1),
    "ood_auroc": Metric("OOD AUROC", maximize=True, span=1, needs_unknown=True),
    "mean_cosine": Metric("Mean cosine", maximize=False, geometry=True),
    "singular_median": Metric("Median singular value", maximize=True, geometry=True),
    "singular_variance": Metric("Variance of singular values", maximize=False, geometry=True),
    "singular_skewness": Metric("Skewness of singular values", maximize=False, geometry=True),
}

TUNABLE: tuple[str, ...] = tuple(name for name, metric in METRICS.items() if not metric.geometry)
"""The metrics that validation rows can have."""
SCORES: tuple[str, ...] = tuple(name for name in TUNABLE if not METRICS[name].needs_unknown)
"""Those that they always have."""
