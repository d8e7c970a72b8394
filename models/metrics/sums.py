"""Weighted sums over rows. A metric that is written with these also gives its own jackknife."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Integers = NDArray[np.int64]
Array = NDArray[Any]


class Sums:
    """`weights` are [rows]. An axis of trials may come first, in them and in the values."""

    def __init__(self, weights: Floats) -> None:
        # Equal weights become 1, so that counts are exact and equal scores tie.
        self.weights = weights / weights.max(-1, keepdims=True)

    @cached_property
    def total(self) -> Floats:
        return self.of(1.0)

    def of(self, values: Array | float) -> Floats:
        """[rows] to a number."""
        return np.asarray((self.weights * values).sum(-1))

    def of_columns(self, values: Array) -> Floats:
        """[rows, columns] to [columns]."""
        return np.asarray((self.weights[..., None] * values).sum(-2))

    def of_pairs(self, values: Floats) -> Floats:
        """As `of_columns`, over the pairs of rows. It takes each row's sum over its partners."""
        return self.of_columns(values) / 2

    def by_kind(self, kinds: Integers, values: Array | float, count: int) -> Floats:
        """[rows, any] to [count]: the sum of the values of each kind. One number stands for a column."""
        trials = kinds.shape[:-2]
        weighted = self.weights[..., None] * values
        return _by_kind(kinds.reshape(-1, kinds.shape[-2] * kinds.shape[-1]), weighted, count).reshape(
            *trials, count
        )


class SumsWithout(Sums):
    """Rows of weight 1. Each result has a new first axis, along which each of `rows` is left out in turn."""

    def __init__(self, size: int, rows: Integers) -> None:
        super().__init__(np.ones(size))
        self._rows = rows

    def of(self, values: Array | float) -> Floats:
        return super().of(values) - (self.weights * values)[self._rows]

    def of_columns(self, values: Array) -> Floats:
        return np.asarray(super().of_columns(values) - values[self._rows])

    def of_pairs(self, values: Floats) -> Floats:
        return np.asarray(values.sum(0) / 2 - values[self._rows])

    def by_kind(self, kinds: Integers, values: Array | float, count: int) -> Floats:
        own = (self.weights[:, None] * values)[self._rows]
        return super().by_kind(kinds, values, count) - _by_kind(kinds[self._rows], own, count)


def _by_kind(kinds: Integers, values: Array, count: int) -> Floats:
    """[sets, any] to [sets, count]."""
    places = kinds + count * np.arange(len(kinds))[:, None]
    return np.asarray(np.bincount(places.ravel(), values.ravel(), count * len(kinds)), float).reshape(
        -1, count
    )
