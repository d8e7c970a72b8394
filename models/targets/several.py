"""Each row has any number of labels. They are [rows, classes] of 0 and 1, and each is a choice of its own."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from models.metrics.scored import LEAST_PROBABILITY, Counts, Scored, ratio
from models.metrics.sums import Array, Floats, Integers
from models.targets.target import Target

if TYPE_CHECKING:
    from torch import Tensor

FEWEST_ROWS = 10
"""A label with fewer validation rows takes the shared threshold, since its own would fit their luck."""


class _Scored(Scored):
    def _counts(self) -> Counts:
        return Counts(*map(self.sums.of_columns, (self.labels * self.predicted, self.labels, self.predicted)))

    def _of(self, marks: Integers) -> Floats:
        return np.where(marks, self.probabilities, 1 - self.probabilities.astype(float))

    def _nlls(self) -> Floats:
        return np.asarray(-np.log(np.maximum(self._of(self.labels), LEAST_PROBABILITY)).sum(-1))

    def _right(self) -> Array:
        return np.asarray((self.labels == self.predicted).all(-1))

    def _confidence(self) -> Floats:
        return np.asarray(self._of(self.predicted).prod(-1))

    def squared_errors(self) -> Floats:
        return np.asarray(np.square(self.labels - self.probabilities).sum(-1))

    def log_odds(self) -> Floats:
        log_p = np.log(np.maximum([self._of(self.labels), self._of(1 - self.labels)], LEAST_PROBABILITY))
        return np.asarray(log_p - log_p[0])

    def claims(self) -> tuple[Floats, Array]:
        return self.probabilities.astype(float), self.labels

    def rankings(self) -> tuple[Floats, Array]:
        return self.probabilities, self.labels > 0

    def averaged_classes(self) -> Array:
        return np.ones(self.counts.true.shape, bool)

    def correlation(self) -> Floats:
        """The mean of each label's."""
        hits, true, called = self.counts
        not_true, not_called = (self.sums.of_columns(1 - each) for each in (self.labels, self.predicted))
        spread = np.sqrt(true * not_true * called * not_called)
        return np.asarray(ratio(hits * (true + not_true) - true * called, spread).mean(-1))


class SeveralLabels(Target):
    name, wording = "several_labels", "several to a row"
    has_several = True
    answered = _Scored

    def decide(self, probabilities: Floats, thresholds: Floats | None = None) -> Integers:
        return (probabilities >= (0.5 if thresholds is None else thresholds[..., None, :])).astype(np.int64)

    def entropy(self, p: Any, term: Callable[[Any], Any], axis: int) -> Any:
        return (term(p) + term(1 - p)).sum(axis)

    def margins(self, probabilities: Floats) -> Floats:
        return np.asarray(np.abs(2 * probabilities - 1).min(1))

    def indicators(self, labels: "Tensor", like: "Tensor") -> "Tensor":
        return labels.mT.to(like.dtype).contiguous()

    def balanced_weights(self, indicators: "Tensor") -> "Tensor":
        """For each label, the rows with it weigh as much as those without."""
        share = indicators.mean(-1, keepdim=True)
        sides = 1 + ((share > 0) & (share < 1))
        return (1 / (sides * (indicators * share + (1 - indicators) * (1 - share)))).mT

    def probabilities(self, logits: "Tensor", axis: int) -> "Tensor":
        return logits.sigmoid()

    def likelihoods(self, logits: "Tensor", labels: "Tensor") -> "tuple[Tensor, Tensor]":
        return logits.sigmoid(), -_cross_entropy(logits, labels.mT[:, :, None]).sum(1)

    def loss(
        self, logits: "Tensor", labels: "Tensor", smoothing: "Tensor | None", weights: "Tensor | None"
    ) -> "Tensor":
        """The mean binary cross-entropy."""
        wanted = labels[:, None].to(logits.dtype)
        if smoothing is not None:
            wanted = wanted + smoothing[:, None, None, None] * (0.5 - wanted)
        each = _cross_entropy(logits, wanted)
        return (each if weights is None else each * weights[:, None]).flatten(1).mean(1)

    def as_choices(
        self, logits: "Tensor", labels: "Tensor", weights: "Tensor"
    ) -> "tuple[Tensor, Tensor, Tensor]":
        from torch.nn import functional

        spread = weights[:, None].expand(labels.shape)
        return functional.pad(logits.flatten(1)[..., None], (1, 0)), labels.flatten(), spread.flatten()

    def logits_of(self, probabilities: Floats) -> Floats:
        inside = probabilities.astype(float).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        return np.asarray(np.log(inside / (1 - inside)))


def _cross_entropy(logits: "Tensor", wanted: "Tensor") -> "Tensor":
    from torch.nn import functional

    return wanted * functional.softplus(-logits) + (1 - wanted) * functional.softplus(logits)


def tuned_thresholds(rule: str, probabilities: Floats, labels: Integers, weights: Floats | None) -> Floats:
    """[classes], under a value of the setting `thresholds`. `probabilities` are [rows, classes]."""
    spread = np.broadcast_to(1.0 if weights is None else weights[:, None], labels.shape)
    shared = 0.5 if rule == "half" else _best_cut(probabilities.ravel(), labels.ravel(), spread.ravel())
    columns = zip(probabilities.T, labels.T, spread.T, strict=True)
    found = [_best_cut(*own) if rule == "each" and own[1].sum() >= FEWEST_ROWS else shared for own in columns]
    return np.array(found, np.float32)


def _best_cut(probabilities: Floats, labels: Integers, weights: Floats) -> float:
    """The threshold with the highest F1. It lies halfway to the next row, which rounding will not cross."""
    if not labels.any():
        return 0.5
    order = np.argsort(-probabilities, kind="stable")
    ordered, hits = (
        np.append(probabilities[order], 0).astype(np.float32),
        np.cumsum((weights * labels)[order]),
    )
    f1 = hits / (np.cumsum(weights[order]) + hits[-1])
    f1[np.flatnonzero(ordered[:-2] == ordered[1:-1])] = 0  # A threshold cannot part equal probabilities.
    last, following = ordered[f1.argmax() :][:2]
    halfway = (last + following) / 2
    return float(halfway if halfway > following else last)
