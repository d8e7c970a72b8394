"""What a kind of target decides: the form of labels, the loss, and the step from logits to a prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from models.metrics.scored import Scored
from models.metrics.sums import Floats, Integers, Sums

if TYPE_CHECKING:
    from torch import Tensor


class Target(ABC):
    """Predictions have the form of labels, and are stored in it."""

    has_several: ClassVar[bool]
    answered: ClassVar[type[Scored]]

    def scored(
        self,
        labels: Integers,
        probabilities: Floats,
        weights: Floats | None = None,
        predicted: Integers | None = None,
    ) -> Scored:
        weights = np.ones(probabilities.shape[:-1]) if weights is None else weights
        predicted = self.decide(probabilities) if predicted is None else predicted
        return self.answered(labels, predicted, probabilities, Sums(weights))

    @abstractmethod
    def decide(self, probabilities: Floats, thresholds: Floats | None = None) -> Integers:
        """The predictions, from probabilities of [..., rows, classes] and thresholds of [..., classes]."""

    @abstractmethod
    def entropy(self, p: Any, term: Callable[[Any], Any], axis: int) -> Any:
        """Of an array or a tensor whose classes lie along `axis`. `term` gives −p log p."""

    @abstractmethod
    def margins(self, probabilities: Floats) -> Floats:
        """[rows], from 0 to 1: how far the prediction is from the next likeliest."""

    @abstractmethod
    def indicators(self, labels: "Tensor", like: "Tensor") -> "Tensor":
        """0 or 1 for each class and row. It has the type and the shape of `like`: [..., classes, rows]."""

    @abstractmethod
    def balanced_weights(self, indicators: "Tensor") -> "Tensor":
        """As scikit-learn's `class_weight="balanced"`, in the shape of labels."""

    @abstractmethod
    def probabilities(self, logits: "Tensor", axis: int) -> "Tensor": ...

    @abstractmethod
    def likelihoods(self, logits: "Tensor", labels: "Tensor") -> "tuple[Tensor, Tensor]":
        """From logits of [trials, classes, indices, rows]: the probabilities in that shape, and the
        log-probability of each row's labels, as [trials, indices, rows]."""

    @abstractmethod
    def loss(
        self, logits: "Tensor", labels: "Tensor", smoothing: "Tensor | None", weights: "Tensor | None"
    ) -> "Tensor":
        """[trials], from logits of [trials, indices, rows, classes]."""

    @abstractmethod
    def as_choices(
        self, logits: "Tensor", labels: "Tensor", weights: "Tensor"
    ) -> "tuple[Tensor, Tensor, Tensor]":
        """The same answers as rows that each choose one class. logits: [indices, rows, classes]."""

    @abstractmethod
    def logits_of(self, probabilities: Floats) -> Floats:
        """Some logits that give these probabilities."""
