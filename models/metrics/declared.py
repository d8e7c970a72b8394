"""Each metric's name, title and direction. Imports nothing heavy."""

import re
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
    needs_classes: bool = True
    needs_order: bool = False
    on_request: bool = False
    """It is slow, so a trial measures it only if something is chosen by it."""


METRICS: Mapping[str, Metric] = {
    "accuracy": Metric("Accuracy", maximize=True, span=1),
    "macro_f1": Metric("Macro F1", maximize=True, span=1),
    "weighted_f1": Metric("Weighted F1", maximize=True, span=1),
    "micro_f1": Metric("Micro F1", maximize=True, span=1),
    "mcc": Metric("MCC", maximize=True, span=1),
    "nll": Metric("NLL", maximize=False),
    "scaled_nll": Metric("Scaled NLL", maximize=False, on_request=True),
    "brier": Metric("Brier score", maximize=False, span=2),
    "ece": Metric("Calibration error", maximize=False, span=1),
    "joint_nll": Metric("Joint NLL", maximize=False),
    "aurc": Metric("AURC", maximize=False, span=1),
    "auroc": Metric("AUROC", maximize=True, span=1, on_request=True),
    "ood_auroc": Metric("OOD AUROC", maximize=True, span=1, needs_unknown=True),
    "mae": Metric("MAE", maximize=False, needs_classes=False, needs_order=True),
    "rmse": Metric("RMSE", maximize=False, needs_classes=False, needs_order=True),
    "pearson": Metric("Pearson's r", maximize=True, span=1, needs_classes=False, needs_order=True),
    "spearman": Metric("Spearman's rho", maximize=True, span=1, needs_classes=False, needs_order=True),
    "kappa": Metric("Quadratic kappa", maximize=True, span=1, needs_order=True),
    "mean_cosine": Metric("Mean cosine", maximize=False, geometry=True),
    "singular_median": Metric("Median singular value", maximize=True, geometry=True),
    "singular_variance": Metric("Variance of singular values", maximize=False, geometry=True),
    "singular_skewness": Metric("Skewness of singular values", maximize=False, geometry=True),
}

SCALED_NLL = "scaled_nll"
"""Every trial records it once, on its validation rows, since it helps to choose a tuning's winner."""
TUNABLE: tuple[str, ...] = tuple(name for name, metric in METRICS.items() if not metric.geometry)
"""The metrics that validation rows can have."""
SCORES: tuple[str, ...] = tuple(
    name for name in TUNABLE if not (METRICS[name].needs_unknown or METRICS[name].on_request)
)
"""Those that they always have, if their target does."""

_OWN_KEY = re.compile(r"(.+)@(max|min)(-[0-9a-f]{12})?", re.DOTALL)


def own_key(title: str, maximize: bool, digest: str) -> str:
    """The name of a user's metric in results. It says all that a table needs, so that none runs its code."""
    return f"{title}@{'max' if maximize else 'min'}-{digest[:12]}"


def returned_key(name: str, maximize: bool) -> str:
    """The same for a score that a user's function returns."""
    return f"{name}@{'max' if maximize else 'min'}"


def stored_as(key: str) -> str:
    """Its name in records and curves. A function's scores have no goal there, so any study can read them."""
    own = _OWN_KEY.fullmatch(key)
    return own[1] if own and not own[3] else key


def is_own(name: str) -> bool:
    return bool(_OWN_KEY.fullmatch(name))


def metric_of(name: str) -> Metric:
    """A built-in metric by its name, or a user's by its key."""
    if own := _OWN_KEY.fullmatch(name):
        return Metric(own[1], maximize=own[2] == "max", on_request=True)
    return METRICS[name]
