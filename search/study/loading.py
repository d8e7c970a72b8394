"""From a study file to a checked, frozen Study."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_prep import DataSpec
from data_prep.in_memory import is_frame
from models.metrics.declared import metric_of
from models.metrics.own import OwnMetric
from search.errors import StudyError
from search.study.document import (
    Document,
    Keys,
    apply_override,
    as_in_a_file,
    nearest,
    read_document,
    shipped_studies,
)
from search.study.settings import (
    SettingChecker,
    named_methods,
    validated,
    with_metric_keys,
    with_returned_keys,
)
from search.study.spec import DecideSpec, Dimension, SearchSpec, StudySpec

DECIDING_FOLDS = 5


@dataclass(frozen=True)
class DataEntry:
    spec: DataSpec | None
    """None for a function, which finds its own data."""
    fixed: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Variant:
    fixed: Mapping[str, Any] = field(default_factory=dict)
    tune: Mapping[str, Dimension] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """A study whose every key and value has been checked alone. Planning checks them together."""

    name: str
    raw: Mapping[str, Any]
    """The file's content, with overrides applied."""
    base: Path
    """The folder that its paths are relative to."""
    datasets: Mapping[str, DataEntry]
    variants: Mapping[str, Variant]
    fixed: Mapping[str, Any]
    tune: Mapping[str, Dimension]
    axes: Mapping[str, Sequence[Any]]
    """`dataset` and `variant` where the study has them, then what it compares."""
    search: SearchSpec
    share: Mapping[str, Any]
    """For each axis along which a tuning is shared, the value that is tuned."""
    seeds: Sequence[int]
    metrics: Sequence[str]
    report: Sequence[str]
    baseline: Mapping[str, Any]
    keep_models: bool
    setting_names: Sequence[str]
    """Each comes after those that decide whether it is read."""
    decide: DecideSpec | None = None
    own_metrics: Mapping[str, OwnMetric] = field(default_factory=dict)
    """The user's, by their keys, which stand for them in `metrics`, `report` and `search`."""

    @property
    def has_data(self) -> bool:
        """Otherwise its methods are functions."""
        return any(entry.spec for entry in self.datasets.values())

    @property
    def data_specs(self) -> dict[str, DataSpec]:
        return {name: entry.spec for name, entry in self.datasets.items() if entry.spec}

    @property
    def validation_scores(self) -> list[str]:
        """Those that the schedule reads."""
        return list(dict.fromkeys([*self.metrics, *self.search.objectives(self.metrics)]))

    def requested(self, settings: Mapping[str, Any]) -> list[str | OwnMetric]:
        """What a trial with these settings must measure beside the usual scores."""
        chooser = str(settings.get("select_metric"))
        names = [*self.validation_scores, *[chooser] * (chooser in self.own_metrics)]
        return [
            self.own_metrics.get(name, name) for name in dict.fromkeys(names) if metric_of(name).on_request
        ]


def load_study(
    study: "str | Path | Mapping[str, Any] | Study", overrides: Sequence[str] = (), base: Path | None = None
) -> Study:
    """Read a file, a shipped study's name or a mapping. `base` is the folder of a mapping's paths."""
    if isinstance(study, Study):
        if not overrides:
            return study
        return load_study({"name": study.name, **study.raw}, overrides, study.base)
    document, name, folder = _open(study, base)
    base = base or folder
    for override in overrides:
        apply_override(document, override, base)
    spec = validated(StudySpec, document.content, document, ())
    methods = named_methods(document, base)
    of_functions = any(method.is_function for method in methods.values())
    spec, own = (
        (with_returned_keys(spec, document), {}) if of_functions else with_metric_keys(spec, document, base)
    )
    checker = SettingChecker(document, base, methods, {name: metric.key for name, metric in own.items()})
    _check_roles(spec, document)
    _check_tuning(spec, document)
    datasets = _own_data(spec, document) if of_functions else _datasets(spec, document, checker)
    have_order = all(entry.spec and entry.spec.target in ("ordinal", "number") for entry in datasets.values())
    if have_order and "metric" not in document.content:
        spec = spec.model_copy(update={"metric": ("mae",)})
    _check_decide(spec, document)
    variants = {
        key: _variant(value, ("variants", key), document, checker) for key, value in spec.variants.items()
    }
    axes: dict[str, Sequence[Any]] = {}
    if spec.datasets:
        axes["dataset"] = list(datasets)
    if variants:
        axes["variant"] = list(variants)
    axes |= {axis: checker.choices(axis, values, ("compare", axis)) for axis, values in spec.compare.items()}

    def on_axes(values: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
        return {
            axis: _on_axis(axes, value, (*keys, axis), document, checker) for axis, value in values.items()
        }

    return Study(
        name=spec.name or name,
        raw=document.content,
        base=base,
        datasets=datasets,
        variants=variants,
        fixed=checker.fixed(spec.fixed, ("fixed",)),
        tune=checker.space(spec.tune, ("tune",)),
        axes=axes,
        search=spec.search,
        share=on_axes(spec.search.share, ("search", "share")),
        seeds=spec.seeds,
        metrics=spec.metric,
        report=[metric for metric in dict.fromkeys(spec.report) if metric not in spec.metric],
        baseline=on_axes(spec.baseline, ("baseline",)),
        decide=spec.decide,
        keep_models=spec.keep_models,
        setting_names=checker.names,
        own_metrics={metric.key: metric for metric in own.values()},
    )


def _open(study: str | Path | Mapping[str, Any], base: Path | None) -> tuple[Document, str, Path]:
    if isinstance(study, Mapping):
        content = as_in_a_file(study, base or Path.cwd())
        try:
            content = json.loads(json.dumps(content))
        except (TypeError, ValueError) as error:
            raise StudyError(f"the study holds what a study file cannot: {error}") from error
        return Document("the study", content), "study", Path.cwd()
    if is_frame(study):
        raise StudyError(f"a {type(study).__name__} is data, not a study; pass {{'data': it, ...}}")
    path, shipped = Path(study).expanduser(), shipped_studies()
    if path.is_file():
        return read_document(path), path.stem, path.absolute().parent.resolve()
    if str(study) in shipped:
        return read_document(shipped[str(study)]), str(study), Path.cwd()
    raise StudyError(f"there is no study file {study}. These ship with episweep: {', '.join(shipped)}")


def _check_roles(spec: StudySpec, document: Document) -> None:
    seen: dict[str, str] = {}
    for role, settings in (("fixed", spec.fixed), ("compare", spec.compare), ("tune", spec.tune)):
        for name in settings:
            if seen.setdefault(name, role) != role:
                raise document.error((role, name), f"it stands under {seen[name]} too; keep one of them")


def _check_tuning(spec: StudySpec, document: Document) -> None:
    search = spec.search
    if search.sampler == "nsga2" and len(spec.metric) > 1:
        for key in ("early_stopping", "tune_on"):
            if getattr(search, key):
                raise document.error(("search", key), "it ranks trials by one metric, but nsga2 has several")


def _check_decide(spec: StudySpec, document: Document) -> None:
    if spec.decide is None:
        return
    metric, margin = spec.metric[0], spec.decide.margin
    if margin >= metric_of(metric).span:
        raise document.error(
            ("decide", "margin"),
            f"{metric} runs from 0 to {metric_of(metric).span:g}, so every difference is within "
            f"{margin:g}; for {margin:g} in a hundred, write {margin / 100:g}",
        )


def _own_data(spec: StudySpec, document: Document) -> dict[str, DataEntry]:
    """A function's compared `dataset` keeps its cells apart, as the study's own data sets would."""
    for key in spec.model_fields_set & {"data", "datasets"}:
        raise document.error(
            (key,),
            "a function finds its own data. Name its files under `fixed`, and `config` has their paths",
        )
    for axis in spec.compare.keys() & {"variant", "test", "study"}:
        raise document.error(("compare", axis), "tables have an axis of that name; rename the setting")
    names = spec.compare.get("dataset", [])
    if not all(isinstance(name, str) for name in names):
        raise document.error(("compare", "dataset"), "expected a list of names")
    return {name: DataEntry(None, {"dataset": name}) for name in names} or {"data": DataEntry(None)}


def _datasets(spec: StudySpec, document: Document, checker: SettingChecker) -> dict[str, DataEntry]:
    if (spec.data is None) == (not spec.datasets):
        raise document.error(
            (),
            "a study needs `data`, or `datasets` in its place, and not both, unless its method is a function",
        )
    # A verdict needs all the test rows that there are. Each fold gets `search.repeats` of `decide.most`.
    folds = min(DECIDING_FOLDS, spec.decide.most // spec.search.repeats) if spec.decide else 1
    if spec.data is not None:
        name = str(spec.data.get("preset") or "data")
        return {
            name: DataEntry(validated(DataSpec, spec.data, document, ("data",)).with_default_folds(folds))
        }
    entries = {}
    for name, fields in spec.datasets.items():
        described = {key: value for key, value in fields.items() if key != "fixed"}
        entries[name] = DataEntry(
            validated(DataSpec, described, document, ("datasets", name)).with_default_folds(folds),
            checker.fixed(fields.get("fixed"), ("datasets", name, "fixed")),
        )
    return entries


def _variant(fields: Mapping[str, Any], keys: Keys, document: Document, checker: SettingChecker) -> Variant:
    fixed = checker.fixed({name: value for name, value in fields.items() if name != "tune"}, keys)
    tune = checker.space(fields.get("tune"), (*keys, "tune"))
    for name in fixed.keys() & tune.keys():
        raise document.error((*keys, "tune", name), "the variant also fixes it; keep one of them")
    return Variant(fixed, tune)


def _on_axis(
    axes: Mapping[str, Sequence[Any]], value: Any, keys: Keys, document: Document, checker: SettingChecker
) -> Any:
    """The value as the axis holds it. None stands for the axis's first."""
    axis = str(keys[-1])
    if axis not in axes:
        hint = nearest(axis, axes) if axes else "it compares nothing"
        raise document.error(keys, f"the study has no such axis; {hint}")
    if axis == "dataset":
        raise document.error(keys, "each data set is tuned and compared apart from the others")
    if value is None:
        return axes[axis][0]
    value = str(value) if axis == "variant" else checker.value(axis, value, keys)
    if value not in axes[axis]:
        raise document.error(keys, f"{value!r} is not among the compared values {list(axes[axis])}")
    return value
