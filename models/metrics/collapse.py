"""A collapse, in which a model gives one answer whatever the text, and what that would cost."""

from dataclasses import replace

import numpy as np

from models.metrics.scored import TAU, Scored
from models.metrics.sums import Array, Integers

_LEAST_VARIETY = 0.05
_TILT = 1e-3
_FARTHEST = 0.01
"""Of rows with numbers, this share stands for the rarest class."""


def is_collapsed(rows: Scored) -> bool:
    """It departs from its usual answer under a twentieth as often, or as far, as the labels do."""
    variety = _unusual_rows if rows.target.has_classes else np.std
    return bool(variety(rows.predicted) < _LEAST_VARIETY * variety(rows.labels))


def _unusual_rows(answers: Integers) -> int:
    if answers.ndim == 2:
        packed = np.ascontiguousarray(np.packbits(answers, axis=1))
        answers = packed.view(f"V{packed.shape[1]}")
    return len(answers) - int(np.unique(answers, return_counts=True)[1].max(initial=0))


def collapsed(rows: Scored) -> Scored:
    """The same rows after the deepest collapse: to the rarest class, or with several labels to none.

    A model of ordered classes that knows nothing gives the middle one, and a model of numbers their mean.
    """
    if not rows.target.has_classes:
        return replace(rows, predicted=np.full(len(rows.labels), rows.labels.mean()))
    answer = (len(rows.target.values) - 1) // 2 if rows.target.has_order else _rarest(rows)
    return _guessing(rows, np.ones(len(rows.labels), bool), answer)


def rare_rows_at_stake(rows: Scored) -> tuple[Scored, Scored, int]:
    """With the rows of the rarest class all answered right; with them all missed; and their number."""
    if not rows.target.has_classes:
        distances = np.abs(rows.labels - rows.labels.mean())
        is_rare = distances >= np.quantile(distances, 1 - _FARTHEST)
        right, missed = (np.where(is_rare, own, rows.predicted) for own in (rows.labels, rows.labels.mean()))
        return replace(rows, predicted=right), replace(rows, predicted=missed), int(is_rare.sum())
    rarest, labels, classes = _rarest(rows), rows.labels, len(rows.counts.true)
    is_rare = labels[:, rarest] > 0 if labels.ndim == 2 else labels == rarest
    sure = labels[is_rare] if labels.ndim == 2 else np.arange(classes) == rarest
    other = int(np.where(np.arange(classes) == rarest, -1, rows.counts.true).argmax())
    return _with(rows, is_rare, labels[is_rare], sure), _guessing(rows, is_rare, other), int(is_rare.sum())


def _rarest(rows: Scored) -> int:
    return int(np.where(rows.counts.true > 0, rows.counts.true, np.inf).argmin())


def _guessing(rows: Scored, chosen: Array, answer: int) -> Scored:
    if rows.labels.ndim == 2:
        return _with(rows, chosen, 0, rows.labels.mean(axis=0))
    classes = len(rows.counts.true)
    return _with(rows, chosen, answer, (1 - _TILT) / classes + _TILT * (np.arange(classes) == answer))


def _with(rows: Scored, chosen: Array, predicted: Array | int, probabilities: Array) -> Scored:
    """Other answers on the chosen rows."""
    is_read = rows.probabilities.shape[-1] or rows.joint_nlls is not None
    shape = len(rows.labels), len(rows.counts.true) if is_read else 0
    other = type(rows)(
        rows.labels, rows.predicted.copy(), np.zeros(shape, np.float32), rows.sums, rows.target
    )
    other.predicted[chosen] = predicted
    if rows.probabilities.shape[-1]:
        other.probabilities[:] = rows.probabilities
    if is_read:
        other.probabilities[chosen] = probabilities
    if rows.joint_nlls is not None:
        other.joint_nlls = np.where(chosen, TAU * other.nlls, rows.joint_nlls)
    return other
