"""A collapse: a model that gives one answer, whatever the text."""

import numpy as np

from models.metrics.scored import TAU, Scored
from models.metrics.sums import Integers

_LEAST_VARIETY = 0.05
_TILT = 1e-3


def is_collapsed(labels: Integers, predicted: Integers) -> bool:
    """It departs from its commonest answer under a twentieth as often as the labels do from theirs."""
    return _unusual_rows(predicted) < _LEAST_VARIETY * _unusual_rows(labels)


def _unusual_rows(answers: Integers) -> int:
    if answers.ndim == 2:
        packed = np.ascontiguousarray(np.packbits(answers, axis=1))
        answers = packed.view(f"V{packed.shape[1]}")
    return len(answers) - int(np.unique(answers, return_counts=True)[1].max(initial=0))


def collapsed(rows: Scored) -> Scored:
    """The same rows after the deepest collapse: to the rarest class, or with several labels to none."""
    labels = rows.labels
    if labels.ndim == 2:
        guess, predicted = labels.mean(axis=0), np.zeros_like(labels)
    else:
        counts = np.bincount(labels, minlength=rows.probabilities.shape[-1])
        rarest = np.where(counts > 0, counts, np.inf).argmin()
        guess = (1 - _TILT) / len(counts) + _TILT * (np.arange(len(counts)) == rarest)
        predicted = np.full_like(labels, rarest)
    found = type(rows)(labels, predicted, np.broadcast_to(guess, (len(labels), len(guess))), rows.sums)
    found.joint_nlls = None if rows.joint_nlls is None else TAU * found.nlls
    return found
