"""What a function or a whole model reports after an epoch: a point of its curves, and a chance to stop it."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from models.errors import ModelError
from models.types import Hooks, Outcome


class Pruned(BaseException):
    """Raised by `report`. Not an Exception, so that the user's own `except` cannot swallow it."""


def reported(given: Sequence[Any], named: Mapping[str, Any]) -> dict[str, float]:
    """The numbers among the arguments of a call of `report`."""
    if not all(isinstance(each, Mapping) for each in given):
        raise ModelError("report takes scores by name, as in report(loss=0.4)")
    return numbers_in({name: value for each in (*given, named) for name, value in each.items()})


def numbers_in(figures: Mapping[str, Any]) -> dict[str, float]:
    """Tensors and arrays of one number count. All else is left out."""
    items = {name: _item(value) for name, value in figures.items()}
    return {str(name): float(item) for name, item in items.items() if isinstance(item, Real)}


def _item(value: Any) -> Any:
    return value.item() if math.prod(getattr(value, "shape", [0])) == 1 else value


def add_epoch(outcome: Outcome, scores: Mapping[str, float], others: Mapping[str, float]) -> None:
    """`scores` are those on validation rows. Each report is an epoch, whatever its own `epoch` says."""
    outcome.scores["validation"] = dict(scores)
    validated = {f"val_{name}": score for name, score in scores.items()}
    outcome.curves.append({**others, **validated, "epoch": outcome.epochs_run + 1})


def end_epoch(
    outcome: Outcome, hooks: Hooks, scores: Mapping[str, float], others: Mapping[str, float]
) -> None:
    add_epoch(outcome, scores, others)
    if outcome.pruned or (hooks.should_stop and hooks.should_stop(outcome.epochs_run, scores)):
        outcome.pruned = True
        raise Pruned
