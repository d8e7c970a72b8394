"""A user's metric, as source text that travels to any worker. Imports without torch."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from models.errors import ModelError
from models.metrics.declared import own_key
from models.metrics.scored import Scored
from models.metrics.scores import FORMULAS, Formula
from models.metrics.sums import Floats, Integers
from models.user_code.importing import load_class, printing_aside
from models.user_code.naming import name_of
from models.user_code.source import Source, read_source

_REPEATS, _MOST_REPEATED_ROWS = 16, 20_000

Metrics = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]
"""As a Python call takes them: by name, or as functions."""


def metric_names(metrics: Metrics) -> list[str]:
    given = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
    return [name_of(each, Path.cwd()) if callable(each) else each for each in given]


@dataclass(frozen=True)
class OwnMetric:
    """`score(labels, probabilities) -> float`. It also gets `predictions`, `values` and `sample_weight` if it
    asks. Numbers have no probabilities, so their predictions come second."""

    name: str
    """As it was typed."""
    source: Source
    maximize: bool

    @classmethod
    def named(cls, name: str, base: Path) -> "OwnMetric":
        source = read_source(name, base)
        function = load_class(source)
        if inspect.isclass(function) or not callable(function):
            raise ModelError(f"the metric {name} must be a function of labels and probabilities")
        maximize = getattr(function, "maximize", True)
        if not isinstance(maximize, bool):
            raise ModelError(f"{source.attribute}.maximize must be True or False, not {maximize!r}")
        return cls(name, source, maximize)

    @property
    def key(self) -> str:
        """What its scores are stored under. An edit of its source gives another."""
        stem = PurePath(self.name.rpartition(":")[0]).name.removesuffix(".py")
        return own_key(f"{stem}.{self.source.attribute}", self.maximize, self.source.digest)

    def __call__(self, rows: Scored) -> Floats:
        weights = rows.sums.weights
        return np.reshape([self._score(rows, own) for own in np.atleast_2d(weights)], weights.shape[:-1])

    def _score(self, rows: Scored, weights: Floats) -> float:
        function, kept = load_class(self.source), np.flatnonzero(weights)
        asked = inspect.signature(function).parameters
        further: dict[str, Any] = {}
        if "sample_weight" in asked:
            further["sample_weight"] = weights[kept] / weights[kept].mean()
        elif np.ptp(weights[kept]):
            kept = np.repeat(kept, _repeats(weights[kept]))
        second = rows.probabilities
        if not rows.target.has_classes or [*asked][1:2] == ["predictions"]:
            second = rows.predicted
        if "predictions" in [*asked][2:]:
            further["predictions"] = rows.predicted[kept]
        if "values" in [*asked][2:]:
            if not rows.target.values:
                raise ModelError(f"the metric {self.name} asks for `values`, which needs numbered classes")
            further["values"] = np.array(rows.target.values)
        try:
            # Each is a copy, which the function may change.
            with printing_aside():
                score = function(rows.labels[kept], second[kept], **further)
        # The user's function may raise anything.
        except Exception as error:
            raise ModelError(f"the metric {self.name} failed: {type(error).__name__}: {error}") from error
        number = score.item() if getattr(score, "ndim", None) == 0 else score
        if not isinstance(number, Real):
            raise ModelError(f"the metric {self.name} must return one number, not {score!r:.80}")
        return float(number)


def _repeats(weights: Floats) -> Integers:
    """Whole numbers in about the proportions of the weights."""
    total = max(min(_REPEATS * len(weights), _MOST_REPEATED_ROWS), 2 * len(weights))
    ends = np.round(np.cumsum(weights) * total / weights.sum())
    return np.diff(ends, prepend=0).astype(np.int64).clip(min=1)


def formula_of(metric: str | OwnMetric) -> Formula:
    return FORMULAS[metric] if isinstance(metric, str) else Formula(metric, is_of_sums=False)


def key_of(metric: str | OwnMetric) -> str:
    return metric if isinstance(metric, str) else metric.key
