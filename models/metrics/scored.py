"""What every metric is a function of: some rows' labels, and a model's answers on them."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from models.metrics.declared import METRICS
from models.metrics.sums import Array, Floats, Integers, Sums

TAU = 10
"""The labels that joint NLL draws from a pair of rows."""
LEAST_PROBABILITY = float(np.finfo(float).eps)
"""As in scikit-learn's `log_loss`, so that one probability of 0 does not make the NLL infinite."""


class Counts(NamedTuple):
    """The weight of the rows, for each class."""

    hits: Floats
    true: Floats
    called: Floats


@dataclass(frozen=True)
class LabelKind:
    """What metrics need to know of a kind of target."""

    name: ClassVar[str]
    wording: ClassVar[str]
    """What the labels are, in messages."""
    has_classes: ClassVar[bool] = True
    has_order: ClassVar[bool] = False
    has_several: ClassVar[bool] = False

    values: tuple[float, ...] = ()
    """The number that each class stands for, where `of_classes` has found them."""

    def of_classes(self, names: Sequence[str]) -> Self:
        """The same for one data set."""
        try:
            values = tuple(float(name.replace("−", "-")) for name in names)
        except ValueError:
            return self
        return replace(self, values=values) if np.isfinite(values).all() else self

    def has(self, metric: str) -> bool:
        """A user's own metric suits any."""
        own = METRICS.get(metric)
        if own is None or own.geometry:
            return True
        return (self.has_classes or not own.needs_classes) and (self.has_order or not own.needs_order)


@dataclass
class Scored:
    """An axis of trials may come first in every array.

    Each kind of target has a subclass, with the methods that its metrics need.
    """

    labels: Array
    predicted: Array
    """In the form of `labels`."""
    probabilities: Floats
    """[rows, classes]. A metric that counts only decisions needs none, and may be given no columns."""
    sums: Sums
    target: LabelKind
    exact_nlls: Floats | None = None
    """From the logits, where those are at hand."""
    joint_nlls: Floats | None = None

    def summed_by(self, sums: Sums) -> Self:
        """The same rows, with what has been worked out for each of them."""
        other = copy(self)
        other.sums = sums
        vars(other).pop("counts", None)
        return other

    def mean(self, values: Array) -> Floats:
        return self.sums.of(values) / self.sums.total

    @cached_property
    def counts(self) -> Counts:
        return self._counts()

    @cached_property
    def nlls(self) -> Floats:
        return self._nlls() if self.exact_nlls is None else self.exact_nlls

    @cached_property
    def right(self) -> Array:
        """[rows]: whether the whole prediction is."""
        return self._right()

    @cached_property
    def confidence(self) -> Floats:
        """[rows]: the probability of the prediction."""
        return self._confidence()

    def _counts(self) -> Counts:
        raise NotImplementedError

    def _nlls(self) -> Floats:
        raise NotImplementedError

    def _right(self) -> Array:
        raise NotImplementedError

    def _confidence(self) -> Floats:
        raise NotImplementedError

    def squared_errors(self) -> Floats:
        """[rows]: summed over the classes."""
        raise NotImplementedError

    def log_odds(self) -> Floats:
        """[options, rows, choices]: of each option against the right one, in each choice that a row has."""
        raise NotImplementedError

    def claims(self) -> tuple[Floats, Array]:
        """[rows, any]: the probabilities whose calibration counts, and whether each came true."""
        raise NotImplementedError

    def rankings(self) -> tuple[Floats, Array]:
        """[rows, any]: the columns that AUROC is averaged over, and the rows that each should put first."""
        raise NotImplementedError

    def averaged_classes(self) -> Array:
        """[classes]: true for those that macro F1 is the mean of."""
        raise NotImplementedError

    def correlation(self) -> Floats:
        """Matthews's, of the labels and the predictions."""
        raise NotImplementedError

    def as_numbers(self) -> tuple[Floats, Floats]:
        """[rows]: the labels and the predictions, where those have an order."""
        raise NotImplementedError

    def alike(self) -> tuple[Integers, Integers]:
        """One row for each distinct pair of label and prediction, and each row's place among those."""
        every = np.arange(len(self.labels))
        return every, every


def ratio(above: Array, below: Array) -> Floats:
    """0 where there is nothing to divide by, as in scikit-learn."""
    return np.asarray(above / np.where(below > 0, below, np.inf))
