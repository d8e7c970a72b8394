"""The metrics that a study names: built in, or the user's own."""

from pathlib import Path

from models.errors import ModelError
from models.metrics.declared import METRICS, TUNABLE
from models.metrics.own import OwnMetric
from search.study.document import Document, Keys, nearest
from search.study.spec import StudySpec


def with_metric_keys(
    spec: StudySpec, document: Document, base: Path
) -> tuple[StudySpec, dict[str, OwnMetric]]:
    """The spec with each of the user's metrics under its key, and those metrics by the names typed."""
    own: dict[str, OwnMetric] = {}

    def key(name: str, keys: Keys, chooses: bool) -> str:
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

    tune_on = spec.search.tune_on
    changes = {
        "metric": tuple(dict.fromkeys(key(name, ("metric",), True) for name in spec.metric)),
        "report": tuple(key(name, ("report",), False) for name in spec.report),
        "search": spec.search.model_copy(
            update={"tune_on": None if tune_on is None else key(tune_on, ("search", "tune_on"), True)}
        ),
    }
    return spec.model_copy(update=changes), own
