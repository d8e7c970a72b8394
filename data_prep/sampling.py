"""Seeded samples of rows: shots for training, weighted samples for validation, and those of `limit`."""

import numpy as np
from numpy.typing import NDArray

from data_prep import label_sets
from data_prep.errors import DataError
from data_prep.types import Dataset

_SHOTS, _VALIDATION = range(2)


def sample_shots(labels: NDArray[np.integer], shots: int, seed: int) -> NDArray[np.int64]:
    """The positions, ascending, of up to `shots` rows a class. A seed's 5 shots are among its 10.

    With several labels to a row, each label gets at least that many, and so do the rows with none. Of
    numbers, each part of the range gets that many.
    """
    if labels.ndim == 2:
        return _draw_for_each_label(label_sets.with_none(labels), shots, seed, _SHOTS)
    labels = label_sets.strata(labels)
    counts = np.bincount(labels)
    return _draw(labels, counts, np.minimum(counts, shots), seed, _SHOTS)


def short_classes(dataset: Dataset, shots: int) -> list[tuple[str, int]]:
    """The classes with fewer training rows than `shots`, and how many each has."""
    names, labels = label_sets.as_classes(dataset.classes, dataset.train.labels)
    counts = label_sets.counts(labels, len(names)).tolist()
    return [(name, count) for name, count in zip(names, counts, strict=True) if count < shots]


def sample_validation(
    labels: NDArray[np.integer], per_class: int | None = None, total: int | None = None, seed: int = 0
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Positions, and weights of mean 1 that bring the sample back to the class frequencies of `labels`.

    `per_class` asks for a balanced sample, `total` for a stratified one, and neither for all rows.
    """
    if labels.ndim == 2 and per_class is not None:
        marks = label_sets.with_none(labels)
        positions = _draw_for_each_label(marks, per_class, seed, _VALIDATION)
        # A row's chance of being drawn is that under its rarest label.
        weights = 1 / (marks[positions] * per_class / marks.sum(0).clip(min=per_class)).max(1)
        return positions, weights / weights.mean()
    labels = label_sets.strata(labels)
    wanted = counts = np.bincount(labels)
    if per_class is not None:
        wanted = np.minimum(counts, per_class)
    elif total is not None and total < len(labels):
        wanted = _stratify(counts, total)
    positions = _draw(labels, counts, wanted, seed, _VALIDATION)
    weights = (counts / np.maximum(wanted, 1))[labels[positions]]
    return positions, weights / weights.mean()


def sample_up_to(lots: NDArray[np.uint64], strata: NDArray[np.int64], limit: int) -> NDArray[np.intp]:
    """The positions, in order, of `limit` rows: those with the lowest lots in each stratum."""
    _, stratum, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    if limit < len(sizes):
        raise DataError(
            f"`limit` is {limit:,}, but one row of each class in each given split makes {len(sizes):,}"
        )
    order = np.lexsort((lots, stratum))
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    # Sainte-Laguë's rule keeps the shares, and a larger limit only adds rows. First rows come before all.
    turn = np.where(rank == 0, 0, (rank + 0.5) / np.repeat(sizes, sizes))
    return np.sort(order[np.argsort(turn, kind="stable")[:limit]])


def _stratify(counts: NDArray[np.int64], total: int) -> NDArray[np.int64]:
    """Shares out `total` by largest remainder, with a row for each class if there are enough."""
    exact = counts * total / counts.sum()
    least = np.minimum(counts, int(total >= np.count_nonzero(counts)))
    wanted = np.maximum(exact.astype(np.int64), least)
    while wanted.sum() < total:
        wanted[np.argmax(exact - wanted)] += 1
    while wanted.sum() > total:
        wanted[np.argmax(np.where(wanted > least, wanted - exact, -np.inf))] -= 1
    return wanted


def _lots(rows: int, seed: int, stream: int) -> NDArray[np.uint64]:
    # NumPy promises to keep a bit generator's raw stream across versions, but not a Generator's methods.
    return np.random.PCG64([int(seed) % 2**64, stream]).random_raw(rows)


def _draw_for_each_label(marks: NDArray[np.bool_], wanted: int, seed: int, stream: int) -> NDArray[np.int64]:
    order = np.argsort(_lots(len(marks), seed, stream), kind="stable")
    return np.unique(np.concatenate([order[own[order]][:wanted] for own in marks.T]))


def _draw(
    labels: NDArray[np.integer], counts: NDArray[np.int64], wanted: NDArray[np.int64], seed: int, stream: int
) -> NDArray[np.int64]:
    """Each row gets a lot that depends on the seed alone, and each class gives its lowest lots."""
    lots = _lots(len(labels), seed, stream)
    by_class = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")
    lots = lots[by_class]
    chosen, start = [by_class[:0]], 0
    for count, size in zip(counts.tolist(), wanted.tolist(), strict=True):
        if size:
            chosen.append(by_class[start + lots[start : start + count].argpartition(size - 1)[:size]])
        start += count
    return np.sort(np.concatenate(chosen)).astype(np.int64, copy=False)
