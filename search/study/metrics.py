"""The metrics that a study names: built in, the user's own, or the scores that a function returns."""

from collections.abc import Callable
from pathlib import Path

from models.errors import ModelError
from models.metrics.declared import METRICS, TUNABLE, metric_of, returned_key, stored_as
from models.metrics.own import OwnMetric
from search.study.document import Document, Keys, nearest
from search.study.spec import StudySpec


def with_metric_keys(
    spec: StudySpec, document: Document, base: Path
) -> tuple[StudySpec, dict[str, OwnMetric]]:
    """The spec with each of the user's metrics under its key, and those metrics by the names typed."""
    own: dict[str, OwnMetric] = {}

    def key(name: str, keys: Keys, chooses: bool) -> str:
        if stored_as(name) != name:
            name, maximize = stored_as(name), metric_of(name).maximize
            if name not in METRICS or METRICS[name].maximize != maximize:
                raise document.error(keys, "a goal is for the scores of a method that is a function")
        if ":" in name:
            try:
                return own.setdefault(name, OwnMetric.named(name, base)).key
            except ModelError as error:
                raise document.error(keys, str(error)) from None
        if name in (TUNABLE if chooses else METRICS):
            return name
        if keys[0] == "search":
            raise document.error(keys, f"{name!r} is no score of validation rows; {nearest(name, TUNABLE)}")
        if name in METRICS:
            raise document.error(keys, f"{name} is measured on test rows only; list it under report")
        hint = f"{nearest(name, METRICS)}, or FILE.py:function for your own"
        raise document.error(keys, f"unknown metric {name!r}; {hint}")

    return _with_keys(spec, key), own


def with_returned_keys(spec: StudySpec, document: Document) -> StudySpec:
    """For a function. A score's goal is stated once, or is that of the built-in metric of its name."""
    if "metric" not in spec.model_fields_set:
        raise document.error(
            (), "name the score that the function returns, as in metric: {name: loss, goal: minimize}"
        )
    named = [*spec.metric, *spec.report, *filter(None, [spec.search.tune_on])]
    known = {name: returned_key(name, metric.maximize) for name, metric in METRICS.items()}
    known |= {stored_as(name): name for name in named if stored_as(name) != name}

    def key(name: str, keys: Keys, chooses: bool) -> str:
        plain = stored_as(name)
        if ":" in name:
            raise document.error(
                keys, f"a function keeps no predictions for {name} to score; let it return that score"
            )
        if plain not in known:
            raise document.error(keys, f"say which way is better, as in {{name: {name}, goal: minimize}}")
        if name not in (plain, known[plain]):
            raise document.error(keys, f"{plain} has two goals")
        return known[plain]

    return _with_keys(spec, key)


def _with_keys(spec: StudySpec, key: Callable[[str, Keys, bool], str]) -> StudySpec:
    tune_on = spec.search.tune_on
    changes = {
        "metric": tuple(dict.fromkeys(key(name, ("metric",), True) for name in spec.metric)),
        "report": tuple(key(name, ("report",), False) for name in spec.report),
        "search": spec.search.model_copy(
            update={"tune_on": None if tune_on is None else key(tune_on, ("search", "tune_on"), True)}
        ),
    }
    return spec.model_copy(update=changes)
