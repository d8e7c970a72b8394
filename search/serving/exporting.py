"""`export`: a cell's best model as a self-contained folder."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import safetensors

import models
from cluster.writing import Destination
from models.converting.formats import OWN, check_convertible, check_format
from models.errors import ModelError
from models.saved.folder import write_description
from models.settings.declaration import PRETRAINED, READS_VALIDATION
from models.settings.paths import find_path, texts_in
from models.settings.whole import AnyConfig, WholeConfig
from search.comparison import winner
from search.comparison.analysis import Analysis, Options
from search.comparison.caveats import caveats
from search.comparison.sweep import Sweep
from search.errors import StudyError
from search.planning.cells import title
from search.planning.trials import Setup
from search.serving import recorded
from search.serving.abstaining import Answered, about_threshold, check_precision, choose_threshold
from search.serving.converting import Checked, convert, real_texts
from search.serving.inputs import OnNote, print_note
from search.store import schema
from search.store.manifest import Manifest
from search.store.results import Results
from search.store.trust import check_may_run

_HEADROOM = 4
"""Under `max_length: auto`, a model reads new texts of up to so many times the length that the study chose.
Far longer ones are unlike any that it has learnt from, and their cost grows with the square."""


@dataclass(frozen=True)
class Exported:
    folder: Path
    cell: str
    trial_id: str
    """The trial whose model, or whose settings for a refit, it holds."""
    test: Mapping[str, float] | None
    """Its scores; None for a refit, which is unscored."""
    answered: Mapping[str, Answered] = field(default_factory=dict)
    """For a model that abstains: what that does to the rows of each split."""
    checked: Checked | None = None
    """For another format than episweep's own: how near its answers are to those of `predict`."""


def export(
    out: str | Path,
    to: str | Path,
    *,
    format: str = OWN,
    dataset: str | None = None,
    where: Mapping[str, str] | None = None,
    refit: bool = False,
    precision: float | None = None,
    base: str | Path | None = None,
    trust_code: bool = False,
    on_note: OnNote = print_note,
) -> Exported:
    """Save the winner on validation rows, among the cells that match `where`.

    `format` is `episweep`, for `predict` and `load_model`; `onnx`, for onnxruntime; or `transformers`, for
    its `pipeline`. The last two are checked against `predict`, and refused if they differ from it.

    With `precision`, the model abstains where it is unsure, so that this share of its answers is right.
    `base` is the folder of the study's paths, if that has moved since the run. `trust_code` lets code in
    the results run that you have not run yourself, should the model be trained again, converted or tried.
    """
    check_format(format)
    if precision is not None:
        check_precision(precision)
        if refit:
            raise StudyError("--precision needs validation rows, and --refit trains on them all; choose one")
    target = Destination(to, is_folder=True, error=StudyError)
    results = Results(out)
    manifest = results.manifest
    if not manifest.has_data:
        raise StudyError(
            "the study's method is a function, so there is no model to export. What its final trials left in "
            f"their `folder` is in {results.folder.path(schema.FOLDERS)}"
        )
    position, trial_id = winner(results, dataset, where or {})
    at = pc.index(results.trials["trial_id"], trial_id).as_py()
    row = results.trials.slice(at, 1).to_pylist()[0]
    cell = manifest.cells[position]
    info, paths = manifest.datasets[cell.dataset], Path(base or manifest.base)
    # The record may be from before the study renamed its encoder or method.
    names = {name: cell.settings[name] for name in (*PRETRAINED, "method") if name in cell.settings}
    settings = json.loads(row["settings"]) | names
    config = _with_named_paths(recorded.config_of(settings, manifest, paths), manifest, paths)
    if refit and READS_VALIDATION in settings:
        raise StudyError("--refit trains on the validation rows too, but this model's `fit` asks for some")
    check_convertible(config, format, len(info.labels.names))
    if precision is not None and info.target.name != "classes":
        raise StudyError(
            f"--precision abstains from a row's likeliest class, and these labels are {info.target.wording}"
        )

    # Results never hold a user's whole model, and what passed for one would reach its `load`.
    is_own_model = isinstance(config, WholeConfig) and config.source is not None
    weights = None if refit or is_own_model else _kept_weights(results, trial_id, on_note)
    validation, test = (recorded.scores(results, at, split) for split in ("validation", "test"))
    further = {name: recorded.scores(results, at, own.part) for name, own in info.tests.items()}
    metrics = recorded.chooser(settings, manifest) if weights is None and not refit else []
    source = cache(lambda: recorded.row_source(manifest, cell.dataset, row["repeat"], paths))
    if (weights is None or precision is not None or format != OWN) and not trust_code:
        check_may_run(config, metrics, results.folder)
    if isinstance(config, WholeConfig) and weights is None:
        config.check_can_be_saved()
    if weights is None:
        setup = Setup.of(config, settings.get("shots"), settings["validation"])
        if refit:
            config, weights = recorded.refitted(setup, source(), row)
        else:
            # On other hardware, or any GPU, it need not come out as recorded.
            outcome = recorded.trained_again(setup, source(), row, manifest, metrics)
            weights = outcome.weights()
            if outcome.test[info.target.finest_score] != test[info.target.finest_score]:
                validation, test = (
                    recorded.by_typed_names(own, manifest) for own in (outcome.validation, outcome.test)
                )
                further = {
                    n: recorded.by_typed_names(outcome.scores[own.part], manifest)
                    for n, own in info.tests.items()
                }

    scores = {} if refit else {"validation": validation, info.scored_on: test, **further}
    about = {"study": manifest.name, "data": cell.dataset, "cell": title(cell.axes), "trial_id": trial_id}
    about_all: dict[str, Any] = {**about, "seed": row["seed"], "scored": not refit, "scores": scores}
    about_all |= {
        "clean": info.clean,
        "reading": asdict(info.reading or recorded.typed_reading(manifest, cell.dataset)),
        "limits": list(caveats(Analysis(Sweep(results, further=False), Options()), [position])),
    }
    if isinstance(config, models.Config) and cell.length_limit:
        about_all["trained_max_length"] = trained = config.values["max_length"]
        config = config.with_max_length(max(trained, min(_HEADROOM * trained, cell.length_limit)))
    answered: dict[str, Answered] = {}
    checked = None
    with target.making() as made, tempfile.TemporaryDirectory(dir=made.parent, prefix=".export-") as scratch:
        built = made if format == OWN else Path(scratch, "model")
        models.save_model(built, config, info.labels, weights, about_all)
        # A user's whole model has just been trained here, so its code is trusted.
        runs_code = config.source or any(encoder.remote_code for encoder in config.encoders)
        if not runs_code or is_own_model:
            _check_loads(built, trial_id)
        if precision is not None:
            threshold, answered = choose_threshold(
                built, source().dataset, precision, results.predictions(trial_id)
            )
            on_note(about_threshold(source().dataset))
            figures = {split: asdict(own) for split, own in answered.items()}
            about_all["abstain"] = {"precision": precision, "threshold": threshold, **figures}
            write_description(built, config, info.labels, about_all)
        if format != OWN:
            checked = convert(built, config, made, format, real_texts(source, on_note))
    return Exported(target.path, title(cell.axes), trial_id, None if refit else test, answered, checked)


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


def _kept_weights(results: Results, trial_id: str, on_note: OnNote) -> bytes | None:
    name = schema.weights_file(trial_id)
    weights = results.folder.read(name)
    try:
        if weights is not None:
            safetensors.deserialize(weights)
    except safetensors.SafetensorError:
        on_note(f"{results.folder.path(name)} is damaged or cut short, so the trial is trained again.")
        return None
    return weights


def _check_loads(folder: Path, trial_id: str) -> None:
    try:
        predictor = models.load_model(folder, "cpu", trust_code=True)
        predictor.predict([models.pair("A text.", "Another.") if predictor.config.is_paired else "A text."])
    except (ModelError, RuntimeError) as error:
        raise StudyError(
            f"the model of trial {trial_id} would not load, so nothing was saved: {error}. "
            f"If {schema.weights_file(trial_id)} is at fault, remove it, and the trial is trained again"
        ) from error
