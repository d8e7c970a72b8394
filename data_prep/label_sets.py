"""Labels in any form: [rows] of positions among the classes or of floats, or [rows, classes] of 0 and 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

RANGES = 5
"""Numbers are split and sampled in so many parts of their range, with about as many rows in each."""


def are_numbers(labels: NDArray[Any]) -> bool:
    return bool(labels.dtype.kind == "f")


def counts(labels: NDArray[Any], classes: int) -> NDArray[np.int64]:
    """The rows of each class. Numbers count as one class."""
    if are_numbers(labels):
        return np.array([len(labels)])
    return np.asarray(labels.sum(0)) if labels.ndim == 2 else np.bincount(labels, minlength=classes)


def as_classes(names: Sequence[str], labels: NDArray[Any]) -> tuple[Sequence[str], NDArray[np.int64]]:
    """Numbers become the parts of their range, and equal ones share a part. Other labels stay as they are."""
    if not are_numbers(labels):
        return names, labels
    distinct, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    middles = (np.cumsum(sizes) - sizes / 2) / len(labels)
    _, starts, parts = np.unique((RANGES * middles).astype(int), return_index=True, return_inverse=True)
    ends = zip(distinct[starts], np.maximum.reduceat(distinct, starts), strict=True)
    return [f"{low:.15g}" + f" to {high:.15g}" * bool(high > low) for low, high in ends], parts[codes]


def kinds(labels: NDArray[Any]) -> NDArray[Any]:
    """[rows]: equal for rows with the same labels."""
    if labels.ndim == 1:
        return labels
    return np.unique(np.packbits(labels, axis=1), axis=0, return_inverse=True)[1]


def with_none(marks: NDArray[np.integer]) -> NDArray[np.bool_]:
    """With one more column, which marks the rows that have no label."""
    return np.column_stack([marks > 0, ~marks.any(1)])


def strata(labels: NDArray[Any]) -> NDArray[np.int64]:
    """[rows]: what splits and samples keep in proportion. Of several labels, that is the rarest."""
    if labels.ndim == 1:
        return np.asarray(as_classes((), labels)[1], np.int64)
    marks = with_none(labels)
    by_rarity = np.argsort(marks.sum(0), kind="stable")
    return np.asarray(by_rarity[marks[:, by_rarity].argmax(1)])


def first_rows(labels: NDArray[np.int64]) -> dict[int, int]:
    """Of each class that has rows."""
    if labels.ndim == 2:
        return {label: int(own.argmax()) for label, own in enumerate(labels.T) if own.any()}
    return dict(zip(*(each.tolist() for each in np.unique(labels, return_index=True)), strict=True))


def gathered(marks: NDArray[np.int64], positions: NDArray[np.int64], classes: int) -> NDArray[np.int64]:
    """Each column moved to its position among other classes. One with a negative position is dropped."""
    moved = np.zeros((len(marks), classes), np.int64)
    for column in np.flatnonzero(positions >= 0):
        moved[:, positions[column]] |= marks[:, column]
    return moved
