"""Each metric with each test row left out in turn. Closed forms, so a trial costs one pass over its rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from models.metrics.ranking import shares_below
from search.comparison.statistics import Floats
from search.store.schema import UNKNOWN

ECE_BINS = 15
_SMALLEST_PROBABILITY = np.finfo(np.float32).tiny


@dataclass(frozen=True)
class Answers:
    """A trial's stored predictions. Only the columns that were read can be used."""

    table: pa.Table
    """The rows of known classes."""
    unknown: pa.Table | None = None

    @classmethod
    def of(cls, table: pa.Table) -> "Answers":
        """From a stored table, read with its labels."""
        known = int(np.count_nonzero(table["label"].to_numpy() != UNKNOWN))
        return cls(table.slice(0, known), table.slice(known) if known < len(table) else None)

    def column(self, name: str) -> NDArray[np.int64]:
        return np.asarray(self.table[name].to_numpy())

    @property
    def right(self) -> Floats:
        return np.asarray(self.column("label") == self.column("prediction"), float)

    @property
    def probabilities(self) -> Floats:
        flat = self.table["probabilities"].combine_chunks().flatten().to_numpy()
        return np.asarray(flat, float).reshape(len(self.table), -1)

    @property
    def of_label(self) -> Floats:
        """The probability given to each row's true class."""
        return self.probabilities[np.arange(len(self.table)), self.column("label")]

    def confusion(self, classes: int) -> NDArray[np.intp]:
        """Counts of [true class, predicted class]."""
        pairs = self.column("label").astype(np.int64) * classes + self.column("prediction")
        return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def confidence_bins(confidence: Floats) -> NDArray[np.int64]:
    return np.asarray(np.minimum(confidence * ECE_BINS, ECE_BINS - 1), np.int64)


def _mean(values: Floats) -> Floats:
    return np.asarray((values.sum() - values) / (len(values) - 1))


def _class_average(answers: Answers, weight: Callable[[Floats, Floats], Floats]) -> Floats:
    """A weighted mean of the classes' F1. Leaving a row out changes its true and its predicted class."""
    label, prediction, right = answers.column("label"), answers.column("prediction"), answers.right
    size = max(label.max(), prediction.max()) + 1
    hits = np.bincount(label, right, size)
    support, predicted = np.bincount(label, None, size) * 1.0, np.bincount(prediction, None, size) * 1.0

    def terms(lost_hit: int, lost_support: int, lost_predicted: int) -> Floats:
        true, called = support - lost_support, predicted - lost_predicted
        weights = weight(true, called)
        return np.stack([weights * 2 * (hits - lost_hit) / np.maximum(true + called, 1), weights])

    whole = terms(0, 0, 0)
    if_right = (terms(1, 1, 1) - whole)[:, label]
    if_wrong = (terms(0, 1, 0) - whole)[:, label] + (terms(0, 0, 1) - whole)[:, prediction]
    total, weights = whole.sum(axis=1, keepdims=True) + np.where(right, if_right, if_wrong)
    return np.asarray(total / weights)


def _ece(answers: Answers) -> Floats:
    confidence = answers.probabilities.max(axis=1)
    bins, gap = confidence_bins(confidence), answers.right - confidence
    gaps = np.bincount(bins, gap, ECE_BINS)
    return np.asarray((np.abs(gaps).sum() - np.abs(gaps[bins]) + np.abs(gaps[bins] - gap)) / (len(gap) - 1))


def _aurc(answers: Answers) -> Floats:
    """A row that is left out takes its own term away, and moves up each less confident row by one place."""
    order = np.argsort(-answers.probabilities.max(axis=1), kind="stable")
    wrong, places = 1 - answers.right[order], np.arange(1, len(order) + 1)
    errors, moved = np.cumsum(wrong), 1 / np.maximum(places - 1, 1)

    def after(terms: Floats) -> Floats:
        return np.asarray(terms.sum() - np.cumsum(terms))

    before = np.cumsum(errors / places) - errors / places
    return np.asarray(
        (before + after(errors * moved) - wrong * after(moved))[np.argsort(order)] / (len(order) - 1)
    )


def _ood_auroc(answers: Answers) -> Floats:
    """The known rows, then the unknown ones. NaN unless there are two of each."""
    if answers.unknown is None or len(answers.unknown) < 2:
        return np.full(len(answers.table), np.nan)
    known, unknown = (np.asarray(each["novelty"].to_numpy()) for each in (answers.table, answers.unknown))
    wins = 1 - shares_below(known, unknown), shares_below(unknown, known)
    return np.concatenate([_mean(np.asarray(each, float)) for each in wins])


@dataclass(frozen=True)
class LeaveOneOut:
    columns: tuple[str, ...]
    scores: Callable[[Answers], Floats]
    variance_factor: float = 1.0


_HARD = ("label", "prediction")
_SOFT = (*_HARD, "probabilities")

LEAVE_ONE_OUT = {
    "accuracy": LeaveOneOut(_HARD, lambda a: _mean(a.right)),
    "macro_f1": LeaveOneOut(
        _HARD, lambda a: _class_average(a, lambda true, called: np.asarray(true + called > 0, float))
    ),
    "weighted_f1": LeaveOneOut(_HARD, lambda a: _class_average(a, lambda true, _: true)),
    "nll": LeaveOneOut(_SOFT, lambda a: _mean(-np.log(np.maximum(a.of_label, _SMALLEST_PROBABILITY)))),
    "brier": LeaveOneOut(_SOFT, lambda a: _mean((a.probabilities**2).sum(axis=1) - 2 * a.of_label + 1)),
    "ece": LeaveOneOut(_SOFT, _ece),
    "aurc": LeaveOneOut(_SOFT, _aurc),
    "ood_auroc": LeaveOneOut(("novelty",), _ood_auroc),
    # Each row is in two pairs, so the pairs hold half as much information as independent ones would.
    "joint_nll": LeaveOneOut(("joint_nll",), lambda a: _mean(a.column("joint_nll").astype(float)), 2.0),
}


def influence(metric: str, answers: Answers) -> NDArray[np.float32]:
    """[rows], scaled so that the dot product of two trials' is the jackknife covariance of their scores."""
    rule = LEAVE_ONE_OUT[metric]
    scores = rule.scores(answers)
    scale = np.sqrt(rule.variance_factor * (len(scores) - 1) / len(scores))
    return np.asarray((scores.mean() - scores) * scale, np.float32)
