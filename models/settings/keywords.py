"""What a user's function or whole model declares. The latter's keywords are its settings."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from models.errors import ModelError
from models.settings.declaration import FACTS, IMPLIED, Method, Setting

NONE, UNSET = "None", "unset"
"""These stand for None, and for a default that a study file could not hold or that does not exist."""
SEEDS = ("random_state", "seed")
_NOT_SETTINGS = frozenset({"method", "shots", "validation", "variant", "dataset", "test", "device"})
_OURS = frozenset({"method", IMPLIED, *FACTS})
_NOT_PASSED_ON = _NOT_SETTINGS | {"calibrate", "thresholds", "acquire"}
"""To a class's `**keywords`."""
_OF_FIT = frozenset({"validation", "report", "classes"})
_OF_A_FUNCTION = ("seed", "device", "report", "final", "folder")


def keywords(function: Callable[..., Any]) -> dict[str, Any]:
    """Each keyword's default, or `inspect.Parameter.empty`."""
    parameters = inspect.signature(function).parameters.values()
    kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    return {each.name: each.default for each in parameters if each.kind in kinds}


def is_whole(model: object) -> bool:
    return isinstance(model, type) and hasattr(model, "fit") and bool(_answers_with(model))


def _answers_with(model: object) -> tuple[str, ...]:
    return tuple(name for name in ("predict_proba", "predict") if hasattr(model, name))


def declare(model: Any, name: str, home: str) -> Method:
    settings = []
    for keyword, default in keywords(model).items():
        if keyword in _NOT_SETTINGS - {"device"} and default is inspect.Parameter.empty:
            raise ModelError(f"{name} needs the keyword {keyword!r}, which a study uses itself; rename it")
        if keyword not in _NOT_SETTINGS and not _takes_the_seed(keyword, default):
            settings.append(Setting(keyword, _as_typed(default), parse=_parser(keyword, default)))
    kinds = {each.kind for each in inspect.signature(model).parameters.values()}
    return replace(
        _declare_whole(model, name, home),
        settings=tuple(settings),
        takes_any=inspect.Parameter.VAR_KEYWORD in kinds,
        answers_with=_answers_with(model),
        asks=_OF_FIT.intersection(keywords(model.fit)),
    )


def declare_function(function: Callable[..., Any], name: str, home: str) -> Method:
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if not first or first.kind > first.POSITIONAL_OR_KEYWORD or first.name in _OF_A_FUNCTION:
        raise ModelError(f"the first parameter of {name} must be `config`, the dictionary of its settings")
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise ModelError(f"{name} must be a plain function: give each epoch's scores to its keyword `report`")
    further = {key: default for key, default in keywords(function).items() if key != first.name}
    for keyword, default in further.items():
        if keyword not in _OF_A_FUNCTION and default is inspect.Parameter.empty:
            raise ModelError(
                f"{name} needs {keyword!r}, but after `config` a function gets only "
                f"{', '.join(_OF_A_FUNCTION)}. Read it as config[{keyword!r}], or give it a default"
            )
    asks = frozenset(further).intersection(_OF_A_FUNCTION)
    return replace(_declare_whole(function, name, home), is_function=True, takes_any=True, asks=asks)


def _declare_whole(code: Any, name: str, home: str) -> Method:
    on_gpu, writes = bool(getattr(code, "gpu", True)), declared_writes(code, name)
    return Method(name, home, code.__doc__ or "", whole=True, uses_gpu=on_gpu, writes=writes)


def widened(method: Method, code: Any, names: Iterable[str]) -> Method:
    """A method that takes any setting, with these among its own."""
    taken = _OURS if method.is_function else _OURS | _NOT_PASSED_ON | keywords(code).keys()
    further = (Setting(name, UNSET, parse=_parser(name, UNSET)) for name in names if name not in taken)
    return replace(method, settings=(*method.settings, *further))


def declared_writes(model: Any, name: str) -> tuple[str, ...]:
    writes = getattr(model, "writes", ())
    if not isinstance(writes, list | tuple):
        raise ModelError(f"{name}.writes must be a list of names of its settings")
    return tuple(writes)


def own_values(method: Method, values: Mapping[str, Any]) -> dict[str, Any]:
    """Its own settings as Python's values. They are copies, since other trials have the same objects."""
    return deepcopy(with_nones({setting.name: values[setting.name] for setting in method.settings}))


def with_nones(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: None if value == NONE else value for name, value in values.items()}


def arguments(
    model: type, method: Method, values: Mapping[str, Any], seed: int, device: str
) -> dict[str, Any]:
    """What to build it with. A setting at its default is left to the constructor."""
    given = own_values(method, values)
    for keyword, default in keywords(model).items():
        if keyword == "device":
            given[keyword] = device
        elif _takes_the_seed(keyword, default):
            given[keyword] = seed
        # By their spelling, since 1 and 1.0 may mean a count and a share.
        elif keyword in given and repr(values[keyword]) == repr(_as_typed(default)):
            del given[keyword]
        elif isinstance(default, tuple) and isinstance(given.get(keyword), list):
            given[keyword] = tuple(given[keyword])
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
