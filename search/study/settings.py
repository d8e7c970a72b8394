"""Checks each setting and metric where a study names it, and gives its value one canonical form."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

import models
from data_prep.spec import DataSpec, meant_as_value
from models.errors import ModelError
from models.metrics.declared import METRICS, TUNABLE, metric_of, returned_key, stored_as
from models.metrics.own import OwnMetric
from models.settings.declaration import Method
from models.settings.lookup import method_for_a_study
from search.hashing import canonical
from search.study.document import Document, Keys, nearest
from search.study.spec import MAX_INTEGER, MAX_SIZE, Dimension, StudySpec

ROW_SETTINGS = {"shots": ("all",), "validation": ("shots", "full")}
"""The settings that choose a trial's rows, each with the words that it takes beside a count."""
_UPPER_BOUNDS = {*ROW_SETTINGS, "batch_size", "micro_batch_size", "acquire_labels", "pool_size", "kpt_words"}
"""These take so many rows or words at most, so a large value costs no more than there are."""

Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], value: Any, document: Document, keys: Keys) -> Model:
    """The value as a typed object, or an error that names the line."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = error.errors()
        # A misspelt key is the cause of whatever else seems to be missing.
        problem = next((each for each in problems if each["type"] == "extra_forbidden"), problems[0])
        at = _part_that_exists(value, problem["loc"])
        if problem["type"] == "extra_forbidden":
            meant = model is DataSpec and meant_as_value(str(at[-1]))
            hint = f"did you mean `{meant}`?" if meant else nearest(str(at[-1]), _keys_at(model, at[:-1]))
            message = f"unknown key; {hint}"
        elif problem["type"] == "value_error":
            message = problem["msg"].removeprefix("Value error, ")
        else:
            expected = problem["msg"].replace("Input should be", "expected").replace("valid ", "")
            expected = expected.replace("dictionary", "mapping").replace("tuple", "list")
            message = f"{expected.partition(' or instance')[0]}, not {problem['input']!r:.80}"
        raise document.error((*keys, *at), message) from None


def _part_that_exists(value: Any, location: Keys) -> Keys:
    """pydantic's locations go on into the members of unions, which are no keys of the user's."""
    for length, key in enumerate(location):
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            return location[:length]
    return location


def _keys_at(model: Any, location: Keys) -> list[str]:
    for key in location:
        if key in model.model_fields:
            annotation = model.model_fields[key].annotation
            inner = (kind for kind in (annotation, *get_args(annotation)) if hasattr(kind, "model_fields"))
            model = next(inner, model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _methods_named(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, str]]:
    below_names = keys[2:] if keys[:1] in (("datasets",), ("variants",)) else keys
    below_role = below_names[1:] if below_names[:1] in (("fixed",), ("compare",), ("tune",)) else below_names
    if isinstance(value, str) and below_role[:1] == ("method",) and "when" not in below_role:
        yield keys, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _methods_named(item, (*keys, key))


def named_methods(document: Document, base: Path) -> dict[str, Method]:
    """Either all are functions, or none is."""
    places, methods = {name: keys for keys, name in _methods_named(document.content)}, {}
    for name, keys in places.items():
        try:
            methods[name] = method_for_a_study(models.check_setting("method", name, base=base), base)
        except ModelError as error:
            raise document.error(keys, str(error)) from None
    functions = [name for name, method in methods.items() if method.is_function]
    for name in (name for name in methods if functions and name not in functions):
        raise document.error(
            places[name],
            f"{name} cannot be compared with the function {functions[0]}, which finds its own rows. To train "
            "your code on the study's data, make it a class with `fit` and `predict_proba`",
        )
    return methods


class SettingChecker:
    """Knows the built-in settings, and those of the methods that a study names."""

    def __init__(
        self, document: Document, base: Path, methods: Mapping[str, Method], metric_keys: Mapping[str, str]
    ) -> None:
        self._metric_keys = metric_keys
        self._document = document
        self._base = base
        self._methods = tuple(methods)
        self._takes_any = any(method.takes_any for method in methods.values())
        self.names = [*models.setting_names(self._methods, base=base), *ROW_SETTINGS]
        """Each comes after those that decide whether it is read."""
        self._built_in = {*models.setting_names(), *ROW_SETTINGS}
        if any(method.is_function for method in methods.values()):
            # Tables group cells by their shots, so that name keeps its meaning.
            self.names, self._built_in = ["method"], {"shots"}

    def value(self, name: str, value: Any, keys: Keys) -> Any:
        checked = self._canonical(name, value, keys)
        limit = MAX_INTEGER if name in _UPPER_BOUNDS else MAX_SIZE
        if name in self._built_in and type(checked) is int and checked > limit:
            raise self._document.error(keys, f"{value} is too large; the limit is {limit:,}")
        return checked

    def _canonical(self, name: str, value: Any, keys: Keys) -> Any:
        self._check_name(name, keys)
        if name in ROW_SETTINGS and name in self._built_in:
            least = int(name != "shots")
            if value in ROW_SETTINGS[name] or (type(value) is int and value >= least):
                return value
            words = " or ".join(ROW_SETTINGS[name])
            raise self._document.error(
                keys, f"expected a count of rows from {least}, or {words}, not {value!r}"
            )
        if name == "select_metric" and name in self._built_in and ":" in str(value):
            if value not in self._metric_keys:
                raise self._document.error(keys, f"list {value} under `metric` or `report` too")
            return self._metric_keys[value]
        try:
            return models.check_setting(name, value, self._methods, base=self._base)
        except ModelError as error:
            raise self._document.error(keys, str(error)) from None

    def fixed(self, settings: Any, keys: Keys) -> dict[str, Any]:
        return {name: self.value(name, value, (*keys, name)) for name, value in self._items(settings, keys)}

    def choices(self, name: str, values: Any, keys: Keys) -> list[Any]:
        """The values of an axis, or of a tuned choice."""
        self._check_name(name, keys)
        if not values:
            raise self._document.error(keys, "the list is empty")
        if name == "without" and not all(isinstance(value, list | tuple) for value in values):
            raise self._document.error(
                keys,
                "expected a list of lists, as in [[], [orth], [orth, ratio]]: each list is one ablation",
            )
        checked = {}
        for value in values:
            canonical_value = self.value(name, value, keys)
            if canonical(canonical_value) in checked:
                raise self._document.error(keys, f"the value {value!r} is repeated")
            checked[canonical(canonical_value)] = canonical_value
        return list(checked.values())

    def space(self, settings: Any, keys: Keys) -> dict[str, Dimension]:
        return {
            name: self._dimension(name, value, (*keys, name)) for name, value in self._items(settings, keys)
        }

    def _dimension(self, name: str, value: Any, keys: Keys) -> Dimension:
        self._check_name(name, keys)
        if not isinstance(value, Mapping | list | tuple):
            raise self._document.error(
                keys,
                "expected a list of choices, or a range like {low: 1, high: 4}; one value goes under fixed",
            )
        fields = dict(value) if isinstance(value, Mapping) else {"choices": value}
        typed = validated(Dimension, fields, self._document, keys)
        if typed.choices is not None:
            fields["choices"] = self.choices(name, typed.choices, keys)
        else:
            # The setting, not the spelling, decides whether a range holds integers.
            fields |= {end: self.value(name, fields[end], (*keys, end)) for end in ("low", "high")}
        fields["when"] = {
            other: self._allowed(other, allowed, (*keys, "when", other))
            for other, allowed in typed.when.items()
        }
        dimension = validated(Dimension, fields, self._document, keys)
        if dimension.is_integer and isinstance(dimension.step, float):
            raise self._document.error(keys, f"{name} is an integer, so its step must be one")
        return dimension

    def _allowed(self, name: str, allowed: Any, keys: Keys) -> list[Any]:
        is_list = isinstance(allowed, list | tuple)
        if is_list and name == "without":
            is_list = bool(allowed) and isinstance(allowed[0], list | tuple)
        return self.choices(name, allowed if is_list else [allowed], keys)

    def _items(self, settings: Any, keys: Keys) -> Any:
        if not isinstance(settings, Mapping | None):
            raise self._document.error(keys, "expected a mapping of settings")
        return (settings or {}).items()

    def _check_name(self, name: str, keys: Keys) -> None:
        if name not in self.names and self._takes_any:
            self.names.append(name)
        elif name not in self.names:
            raise self._document.error(keys, f"unknown setting; {nearest(str(name), self.names)}")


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
