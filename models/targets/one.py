"""Each row has one class. Labels are [rows], each a position among the classes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from models.metrics.scored import LEAST_PROBABILITY, Counts, Scored, ratio
from models.metrics.sums import Array, Floats, Integers
from models.targets.target import Target

if TYPE_CHECKING:
    from torch import Tensor


class _Scored(Scored):
    def _counts(self) -> Counts:
        labels, predicted = self.labels[..., None], self.predicted[..., None]
        known = self.probabilities.shape[-1] or len(self.target.values)
        classes = known or 1 + int(max(labels.max(), predicted.max()))
        hits = self.sums.by_kind(labels, labels == predicted, classes)
        return Counts(hits, *(self.sums.by_kind(kinds, 1.0, classes) for kinds in (labels, predicted)))

    def _of(self, classes: Integers) -> Floats:
        return np.take_along_axis(self.probabilities, classes[..., None], -1)[..., 0].astype(float)

    def _nlls(self) -> Floats:
        return np.asarray(-np.log(np.maximum(self._of(self.labels), LEAST_PROBABILITY)))

    def _right(self) -> Array:
        return np.asarray(self.labels == self.predicted)

    def _confidence(self) -> Floats:
        return self._of(self.predicted)

    def squared_errors(self) -> Floats:
        errors = self.probabilities.astype(float)
        errors[(*np.indices(self.labels.shape, sparse=True), self.labels)] -= 1
        return np.asarray(np.square(errors).sum(-1))

    def log_odds(self) -> Floats:
        log_p = np.log(np.maximum(self.probabilities.T, LEAST_PROBABILITY, dtype=float, order="C"))
        return np.asarray(log_p + self._nlls())[..., None]

    def claims(self) -> tuple[Floats, Array]:
        return self.confidence[..., None], self.right[..., None]

    def rankings(self) -> tuple[Floats, Array]:
        classes = self.probabilities.shape[-1]
        first = int(classes == 2)  # Of two classes, scikit-learn ranks by the second.
        return self.probabilities[:, first:], self.labels[:, None] == np.arange(first, classes)

    def averaged_classes(self) -> Array:
        return self.counts.true + self.counts.called > 0

    def correlation(self) -> Floats:
        hits, true, called = self.counts

        def differing(one: Floats, other: Floats) -> Floats:
            """The pairs of rows whose classes differ."""
            return np.asarray((one * (other.sum(-1, keepdims=True) - other)).sum(-1))

        covariance = hits.sum(-1) * true.sum(-1) - (true * called).sum(-1)
        return ratio(covariance, np.sqrt(differing(true, true) * differing(called, called)))

    def as_numbers(self) -> tuple[Floats, Floats]:
        values = np.array(self.target.values)
        return values[self.labels], values[self.predicted]

    def alike(self) -> tuple[Integers, Integers]:
        pairs = self.labels * (1 + self.predicted.max()) + self.predicted
        return np.unique(pairs, return_index=True, return_inverse=True)[1:]


class OneClass(Target):
    name, wording = "classes", "classes with no order"
    answered = _Scored

    def decide(self, probabilities: Floats, thresholds: Floats | None = None) -> Integers:
        return np.asarray(probabilities.argmax(-1))

    def entropy(self, p: Any, term: Callable[[Any], Any], axis: int) -> Any:
        return term(p).sum(axis)

    def margins(self, probabilities: Floats) -> Floats:
        ordered = np.sort(probabilities, axis=1)
        return np.asarray(ordered[:, -1] - ordered[:, -2])

    def indicators(self, labels: "Tensor", like: "Tensor") -> "Tensor":
        return like.new_zeros(like.shape).scatter_(-2, labels[..., None, :], 1.0)

    def balanced_weights(self, indicators: "Tensor") -> "Tensor":
        """rows / (classes that have rows × rows of the row's class)."""
        counts = indicators.sum(-1, keepdim=True)
        return indicators.shape[-1] / ((counts > 0).sum(-2) * (indicators * counts).sum(-2))

    def probabilities(self, logits: "Tensor", axis: int) -> "Tensor":
        return logits.softmax(axis)

    def likelihoods(self, logits: "Tensor", labels: "Tensor") -> "tuple[Tensor, Tensor]":
        log_p = logits.log_softmax(1)
        of_labels = log_p.gather(1, labels[:, None, None].expand(-1, 1, log_p.shape[2], -1))[:, 0]
        return log_p.exp_(), of_labels

    def loss(
        self, logits: "Tensor", labels: "Tensor", smoothing: "Tensor | None", weights: "Tensor | None"
    ) -> "Tensor":
        """Cross-entropy, averaged over indices and rows. The axis of trials may be left out."""
        from torch.nn import functional

        trials, log_p = labels.shape[:-1], logits.flatten(0, -2).log_softmax(1)
        if weights is not None:
            log_p = log_p * weights.unsqueeze(-2).expand(logits.shape[:-1]).reshape(-1, 1)
        every = labels.unsqueeze(-2).expand(logits.shape[:-1]).flatten()
        loss = functional.nll_loss(log_p, every, reduction="none").view(*trials, -1).mean(-1)
        if smoothing is None:
            return loss
        # A class that is ruled out has no finite log-probability, which no trial without smoothing may get.
        uniform = log_p.view(*trials, -1).mean(-1).where(smoothing > 0, 0.0)
        return (1 - smoothing) * loss - smoothing * uniform

    def as_choices(
        self, logits: "Tensor", labels: "Tensor", weights: "Tensor"
    ) -> "tuple[Tensor, Tensor, Tensor]":
        return logits, labels, weights

    def logits_of(self, probabilities: Floats) -> Floats:
        return np.log(np.maximum(probabilities, LEAST_PROBABILITY))


class Ordinal(OneClass):
    """Classes from low to high. They are learnt as any classes are, so every method can predict them."""

    name, wording = "ordinal", "ordered classes"
    has_order = True

    def of_classes(self, names: Sequence[str]) -> Self:
        """Unless their names are rising or falling numbers, the classes are 1 apart."""
        values = super().of_classes(names).values
        are_in_order = values and any((sign * np.diff(values) > 0).all() for sign in (1, -1))
        return replace(self, values=values if are_in_order else tuple(map(float, range(len(names)))))

    def decide(self, probabilities: Floats, thresholds: Floats | None = None) -> Integers:
        """The median class, whose expected distance from the label is least."""
        return np.asarray((probabilities[..., :-1].cumsum(-1) < 0.5).sum(-1))


def known_and_unknown(known: Floats, unknown: Floats, *weights: Floats | None) -> Scored:
    """Telling the two apart by their novelty, as a task of two classes."""
    sides = zip((known, unknown), weights or (None, None), strict=True)
    joined = np.concatenate([np.ones(len(side)) if own is None else own for side, own in sides])
    labels, novelty = np.repeat([0, 1], [len(known), len(unknown)]), np.concatenate([known, unknown])
    return OneClass().scored(labels, np.stack([-novelty, novelty], 1), joined)
