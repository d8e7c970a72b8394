"""What a kind of target decides: the form of labels, the loss, and the step from logits to a prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from models.metrics.scored import LabelKind, Scored
from models.metrics.sums import Array, Floats, Integers, Sums

if TYPE_CHECKING:
    from torch import Tensor


class Target(LabelKind, ABC):
    """Predictions have the form of labels, and are stored in it."""

    finest_score: ClassVar[str] = "nll"
    """The one that any change of a model shows in."""
    label_type: ClassVar[type[np.number[Any]]] = np.int64
    answered: ClassVar[type[Scored]]

    def scored(
        self,
        labels: Array,
        probabilities: Floats,
        weights: Floats | None = None,
        predicted: Array | None = None,
    ) -> Scored:
        weights = np.ones(probabilities.shape[:-1]) if weights is None else weights
        predicted = self.decide(probabilities) if predicted is None else predicted
        return self.answered(labels, predicted, probabilities, Sums(weights), self)

    def learned(self, labels: Array, calibration: Mapping[str, "Tensor"]) -> Array:
        """Training labels as a head gets them."""
        return labels

    @abstractmethod
    def indicators(self, labels: "Tensor", like: "Tensor") -> "Tensor":
        """The right `probabilities`. They have the type and the shape of `like`: [..., classes, rows]."""

    @abstractmethod
    def probabilities(self, logits: "Tensor", axis: int) -> "Tensor": ...

    @abstractmethod
    def loss(
        self, logits: "Tensor", labels: "Tensor", smoothing: "Tensor | None", weights: "Tensor | None"
    ) -> "Tensor":
        """[trials], from logits of [trials, indices, rows, classes]."""

    # The rest is for targets with classes. For a number, `settings/refusals.py` refuses all that needs it.

    def decide(self, probabilities: Floats, thresholds: Floats | None = None) -> Integers:
        """The predictions, from probabilities of [..., rows, classes] and thresholds of [..., classes]."""
        raise NotImplementedError

    def entropy(self, p: Any, term: Callable[[Any], Any], axis: int) -> Any:
        """Of an array or a tensor whose classes lie along `axis`. `term` gives −p log p."""
        raise NotImplementedError

    def margins(self, probabilities: Floats) -> Floats:
        """[rows], from 0 to 1: how far the prediction is from the next likeliest."""
        raise NotImplementedError

    def balanced_weights(self, indicators: "Tensor") -> "Tensor":
        """As scikit-learn's `class_weight="balanced"`, in the shape of labels."""
        raise NotImplementedError

    def likelihoods(self, logits: "Tensor", labels: "Tensor") -> "tuple[Tensor, Tensor]":
        """From logits of [trials, classes, indices, rows]: the probabilities in that shape, and the
        log-probability of each row's labels, as [trials, indices, rows]."""
        raise NotImplementedError

    def as_choices(
        self, logits: "Tensor", labels: "Tensor", weights: "Tensor"
    ) -> "tuple[Tensor, Tensor, Tensor]":
        """The same answers as rows that each choose one class. logits: [indices, rows, classes]."""
        raise NotImplementedError

    def logits_of(self, probabilities: Floats) -> Floats:
        """Some logits that give these probabilities."""
        raise NotImplementedError
