"""A trial as the results recorded it, and training it again: if its weights were not kept, or on all rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy
from pydantic import TypeAdapter, ValidationError

import data_prep
import models
from data_prep.names import fold
from data_prep.reading import OPTIONS, Reading
from data_prep.spec import checked
from data_prep.types import Split
from models.encoders.description import describe
from models.errors import ModelError
from models.metrics.declared import METRICS, metric_of
from models.metrics.own import OwnMetric
from models.saved.checking import check_inside
from models.settings.paths import find_path, texts_in
from models.settings.whole import AnyConfig, WholeConfig, pretrained_in
from models.user_code.source import Source
from search.errors import StudyError
from search.placement import machines
from search.planning.rows import RowSource
from search.planning.trials import Setup, Trial, make_trial, model_settings
from search.serving.inputs import OnNote
from search.store import schema
from search.store.manifest import Manifest
from search.store.results import Results

_ROUNDING = 1e-4
"""How far a score may move on another processor."""


def chooser(settings: Mapping[str, Any], manifest: Manifest) -> list[OwnMetric]:
    """The user's metric that picks the trial's epoch, if one does."""
    key = str(settings.get("select_metric"))
    own = manifest.own_metrics.get(key)
    return [OwnMetric(own.name, _source(own.source), metric_of(key).maximize)] if own else []


def scores(results: Results, row: int, split: str) -> dict[str, float]:
    """What the record holds, and what can be worked out of AUROC and the study's metrics."""
    manifest, recorded = results.manifest, dict(results.trials[split.partition(":")[0]][row].as_py())
    found = {name: recorded.get(schema.score_key(name, split)) for name in [*METRICS, *manifest.own_metrics]}
    attempt = results.trials["trial_id"][row].as_py(), results.trials["ended"][row].as_py()
    for name in (name for name in [*manifest.metrics, *manifest.report, "auroc"] if found[name] is None):
        [found[name]] = results.rescorer.scores(split, name, [attempt])
    return by_typed_names({name: score for name, score in found.items() if score is not None}, manifest)


def by_typed_names(found: Mapping[str, float], manifest: Manifest) -> dict[str, float]:
    return {manifest.typed(name): score for name, score in found.items()}


def typed_reading(manifest: Manifest, name: str) -> Reading:
    """Older results do not hold the columns that were found, but those that the study named."""
    spec = _data_spec(manifest, name)
    options = {option: getattr(spec, option) for option in OPTIONS if option in spec.model_fields_set}
    return Reading(tuple(map(fold, spec.text or ())), next(iter(spec.label_columns()), None), options=options)


def config_of(settings: Mapping[str, Any], manifest: Manifest, base: Path) -> AnyConfig:
    """The trial's own settings, encoder revision and method source, whatever has changed since."""
    return _with_named_paths(_config(settings, manifest, base), manifest, base)


def _config(settings: Mapping[str, Any], manifest: Manifest, base: Path) -> AnyConfig:
    method, name = settings["method"], settings.get("encoder", "")
    is_whole = method in manifest.whole_models
    if not is_whole and (name not in manifest.versions or method not in {*models.METHODS, *manifest.sources}):
        raise StudyError(f"the winner ran as {method} on {name}: give them those names again")
    source = _source(manifest.sources[method]) if method in manifest.sources else None
    values = model_settings(settings)
    if not is_whole:
        return models.Config(values, _encoder(name, manifest, base), source)
    if source is None:
        pretrained = pretrained_in(values, lambda setting: _encoder(values[setting], manifest, base))
        return WholeConfig(values, None, pretrained)
    is_folder = name in manifest.folder_encoders
    return WholeConfig(values, source, {"encoder": _encoder(name, manifest, base)} if is_folder else {})


def _encoder(name: str, manifest: Manifest, base: Path) -> models.Encoder:
    if name not in manifest.versions:
        raise StudyError(f"the winner ran on {name}: give it that name again")
    revision, is_folder = manifest.versions[name], name in manifest.folder_encoders
    try:
        encoder = describe(name if is_folder else f"{name.partition('@')[0]}@{revision}", base)
    except ModelError as error:
        raise StudyError(
            f"{error}" + ". If the study's folder has moved, name it with --base" * is_folder
        ) from None
    if revision not in (encoder.revision, encoder.transformer_revision):
        raise StudyError(f"the encoder in {encoder.folder} has changed since the study ran")
    return encoder


def _source(kept: Mapping[str, Any]) -> Source:
    try:
        source = TypeAdapter(Source).validate_python(kept)
    except ValidationError as error:
        raise StudyError(f"a source in {schema.MANIFEST} is damaged") from error
    for name, _ in source.files:
        check_inside(name, schema.MANIFEST)
    return source


def _data_spec(manifest: Manifest, name: str) -> data_prep.DataSpec:
    """Not through `load_study`, which imports every method that it finds named."""
    entry = (manifest.study.get("datasets") or {}).get(name) or manifest.study.get("data") or {}
    return checked({key: value for key, value in entry.items() if key != "fixed"})


def row_source(manifest: Manifest, name: str, repeat: int, base: Path) -> RowSource:
    info = manifest.datasets[name]
    spec = _data_spec(manifest, name)
    if spec.target is None:
        # They were classes in this order, whatever a later release makes of such labels.
        order = () if spec.unknown or spec.tree or spec.tree_separator else info.labels.names
        spec = spec.model_copy(update={"target": "classes", "order": order})
    folds = data_prep.load(spec.with_default_folds(info.folds), base)
    if folds[0].fingerprint != info.fingerprint:
        raise StudyError(
            f"the rows of {name} are not those that the study ran on, so they cannot be read again. Either "
            "the data has changed, or an earlier episweep let copies of a text stand in two of its splits "
            "(`episweep data` lists them). Run the study again, then export"
        )
    return RowSource(folds[repeat % len(folds)])


def trained_again(
    setup: Setup, source: RowSource, row: Mapping[str, Any], manifest: Manifest, metrics: Sequence[OwnMetric]
) -> "models.Outcome":
    """`row` is the trial's record. Under another id than it had, only its scores show that it is the same."""
    holds_rows_out = manifest.edition > 1
    trial = make_trial(setup, source, "final", row["repeat"], row["seed"], ranked=holds_rows_out)
    outcome, recorded = _run(trial, row["threads"], metrics), dict(row["validation"])
    if trial.id == row["trial_id"]:
        return outcome
    shared = {source.target.finest_score, *manifest.metrics} & recorded.keys() & outcome.validation.keys()
    for name in sorted(shared):
        before, now = recorded[name], outcome.validation[name]
        if not np.isclose(now, before, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True):
            raise StudyError(
                "the trial's weights were not kept, and it does not come out the same now: its validation "
                f"{manifest.typed(name)} was {before:.4f}, and is {now:.4f}. Run the study again, then export"
            )
    return outcome


def refitted(setup: Setup, source: RowSource, row: Mapping[str, Any]) -> tuple[AnyConfig, bytes]:
    """The settings that it was trained with, and its weights."""
    dataset, threads = source.dataset, int(machines.this_machine().cpus)
    config = setup.config
    if isinstance(config, models.Config):
        # No rows are left to choose an epoch on or to acquire.
        config = models.revise(config, {"select_epoch": "last", "acquire": "none"})
    setup = Setup.of(config, "all" if config.uses_labels else None, "full")

    def weights(validation: Split, *train: Split | None) -> bytes:
        splits = [split for split in train if split is not None]
        joined = Split(
            pa.concat_arrays([s.texts for s in splits]), np.concatenate([s.labels for s in splits])
        )
        rows = replace(dataset, train=joined, validation=validation, test=None, unknown_validation=None)
        rows = replace(rows, tests={}, unknown_tests={})
        trial = make_trial(setup, RowSource(rows), "final", row["repeat"], row["seed"], ranked=False)
        return _run(trial, threads).weights()

    few = Split(dataset.train.texts[:32], dataset.train.labels[:32])  # Their scores are thrown away.
    found = weights(few, dataset.train, dataset.validation, dataset.test)
    if config.settings.calibrate != "none" or config.target.has_several:
        # A temperature or thresholds fitted on training rows would be too sure. So it takes those of a twin.
        twin = safetensors.numpy.load(weights(dataset.validation, dataset.train, dataset.test))
        chosen = {name: twin[name] for name in ("temperature", "thresholds") if name in twin}
        found = safetensors.numpy.save(safetensors.numpy.load(found) | chosen)
    return config, found


def _run(trial: Trial, threads: int, metrics: Sequence[OwnMetric] = ()) -> "models.Outcome":
    from search.running.alone import run_alone
    from search.workers.gpu import device_of

    card = max(machines.this_machine().usable, key=lambda card: card.free, default=None)
    return run_alone(trial, device_of(card), threads, metrics)


def _with_named_paths(config: AnyConfig, manifest: Manifest, base: Path) -> AnyConfig:
    """The manifest says which values are paths, since asking the method would run its code."""
    names = [name for name in dict.fromkeys(texts_in(config.values)) if name in manifest.named_paths]
    found = []
    for name in names if config.source else ():
        path = find_path(name, base)
        if path is None:
            raise StudyError(
                f"there is no {name} in {base}. If the study's folder has moved, name it with --base"
            )
        if path.revision != manifest.named_paths[name]:
            raise StudyError(f"{path.path} has changed since the study ran")
        found.append(path)
    return replace(config, paths=tuple(found))


def kept_weights(results: Results, trial_id: str, on_note: OnNote) -> bytes | None:
    name = schema.weights_file(trial_id)
    weights = results.folder.read(name)
    try:
        if weights is not None:
            safetensors.deserialize(weights)
    except safetensors.SafetensorError:
        on_note(f"{results.folder.path(name)} is damaged or cut short, so the trial is trained again.")
        return None
    return weights
