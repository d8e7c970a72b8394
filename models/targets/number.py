"""Each row has a number. Labels are [rows] of floats, and a head has one output, in standard units."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from models.metrics.scored import Scored
from models.metrics.sums import Array, Floats
from models.targets.target import Target
from models.types import Predictions

if TYPE_CHECKING:
    from torch import Tensor

UNITS = "units"
"""In a model's calibration: the mean and the standard deviation of its training labels."""


class _Scored(Scored):
    def as_numbers(self) -> tuple[Floats, Floats]:
        return self.labels, self.predicted


class Number(Target):
    name, wording = "number", "numbers"
    has_classes, has_order = False, True
    finest_score, label_type = "rmse", np.float64
    answered = _Scored

    def learned(self, labels: Array, calibration: Mapping[str, "Tensor"]) -> Array:
        """In standard units, so that one learning rate suits prices and probabilities alike."""
        mean, deviation = calibration[UNITS].tolist()
        return np.asarray((labels - mean) / deviation, np.float32)

    def indicators(self, labels: "Tensor", like: "Tensor") -> "Tensor":
        return labels[..., None, :].to(like.dtype)

    def probabilities(self, logits: "Tensor", axis: int) -> "Tensor":
        """The outputs themselves, which makes a logistic regression a ridge regression."""
        return logits

    def loss(
        self, logits: "Tensor", labels: "Tensor", smoothing: "Tensor | None", weights: "Tensor | None"
    ) -> "Tensor":
        """The squared error, averaged over indices and rows."""
        return (logits[..., 0] - labels[:, None]).square().flatten(1).mean(1)


def units_of(labels: Array) -> Floats:
    return np.array([labels.mean(), labels.std() if np.ptp(labels) else 1.0])


def in_units(outputs: Floats, variances: Floats | None, calibration: Mapping[str, "Tensor"]) -> Predictions:
    """From the outputs' mean over the indices, [rows, 1], and their variance, [rows]."""
    mean, deviation = calibration[UNITS].tolist()
    variance = np.zeros(len(outputs)) if variances is None else deviation**2 * variances.astype(float)
    return Predictions(
        mean + deviation * outputs[:, 0].astype(float),
        np.empty((len(outputs), 0), np.float32),
        variance=variance,
    )
