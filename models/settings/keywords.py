"""What a whole model declares: a class in scikit-learn's manner, whose keywords are its settings."""

import inspect
import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from models.errors import ModelError
from models.settings.declaration import Method, Setting

NONE, UNSET = "None", "unset"
"""These stand for None, and for a default that a study file could not hold or that does not exist."""
SEEDS = ("random_state", "seed")
_NOT_SETTINGS = frozenset({"method", "shots", "validation", "variant", "dataset", "test", "device"})


def keywords(function: Callable[..., Any]) -> dict[str, Any]:
    """Each keyword's default, or `inspect.Parameter.empty`."""
    parameters = inspect.signature(function).parameters.values()
    kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    return {each.name: each.default for each in parameters if each.kind in kinds}


def is_whole(model: object) -> bool:
    return isinstance(model, type) and all(hasattr(model, name) for name in ("fit", "predict_proba"))


def declare(model: type, name: str, home: str) -> Method:
    settings = []
    for keyword, default in keywords(model).items():
        if keyword in _NOT_SETTINGS - {"device"} and default is inspect.Parameter.empty:
            raise ModelError(f"{name} needs the keyword {keyword!r}, which a study uses itself; rename it")
        if keyword not in _NOT_SETTINGS and not _takes_the_seed(keyword, default):
            settings.append(Setting(keyword, _as_typed(default), parse=_parser(keyword, default)))
    on_gpu = bool(getattr(model, "gpu", True))
    summary, writes = model.__doc__ or "", declared_writes(model, name)
    return Method(name, home, summary, tuple(settings), whole=True, uses_gpu=on_gpu, writes=writes)


def declared_writes(model: type, name: str) -> tuple[str, ...]:
    writes = getattr(model, "writes", ())
    if not isinstance(writes, list | tuple):
        raise ModelError(f"{name}.writes must be a list of names of its settings")
    return tuple(writes)


def arguments(model: type, values: Mapping[str, Any], seed: int, device: str) -> dict[str, Any]:
    """What to build it with. A setting at its default is left to the constructor."""
    given: dict[str, Any] = {}
    for keyword, default in keywords(model).items():
        if keyword == "device":
            given[keyword] = device
        elif _takes_the_seed(keyword, default):
            given[keyword] = seed
        # By their spelling, since 1 and 1.0 may mean a count and a share.
        elif keyword not in _NOT_SETTINGS and repr(values[keyword]) != repr(_as_typed(default)):
            value = deepcopy(values[keyword])  # Other trials have the same object.
            is_tuple = isinstance(default, tuple) and isinstance(value, list)
            given[keyword] = None if value == NONE else tuple(value) if is_tuple else value
    return given


def missing_keywords(model: type, values: Mapping[str, Any]) -> list[str]:
    needed = (name for name, default in keywords(model).items() if default is inspect.Parameter.empty)
    return [name for name in needed if values.get(name) == UNSET]


def _takes_the_seed(keyword: str, default: Any) -> bool:
    return keyword in SEEDS and (default is None or default is inspect.Parameter.empty)


def _as_typed(value: Any) -> Any:
    try:
        return NONE if value is None else json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return UNSET


def _parser(keyword: str, default: Any) -> Callable[[Any], Any]:
    """Any value passes, since Python's defaults say little of their types. The model checks it."""

    def parse(value: Any) -> Any:
        if default is None and value == "none":
            return NONE
        typed = _as_typed(value)
        if typed == UNSET != value:
            raise ModelError(f"{keyword} cannot be {value!r}: use finite numbers, text, lists and mappings")
        return typed

    return parse
