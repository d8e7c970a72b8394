"""`export`: a cell's best model as a self-contained folder."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

import models
from cluster.writing import Destination
from models.converting.formats import OWN, check_convertible, check_format
from models.errors import ModelError
from models.saved.folder import write_description
from models.settings.declaration import MAY_BE_PATHS, READS_VALIDATION
from models.settings.whole import WholeConfig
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
    names = {name: cell.settings[name] for name in MAY_BE_PATHS if name in cell.settings}
    settings = json.loads(row["settings"]) | names
    config = recorded.config_of(settings, manifest, paths)
    if refit and READS_VALIDATION in settings:
        raise StudyError("--refit trains on the validation rows too, but this model's `fit` asks for some")
    check_convertible(config, format, len(info.labels.names))
    if precision is not None and info.target.name != "classes":
        raise StudyError(
            f"--precision abstains from a row's likeliest class, and these labels are {info.target.wording}"
        )

    # Results never hold a user's whole model, and what passed for one would reach its `load`.
    is_own_model = isinstance(config, WholeConfig) and config.source is not None
    weights = None if refit or is_own_model else recorded.kept_weights(results, trial_id, on_note)
    parts: dict[str, str] = {"validation": "validation", info.scored_on: "test"}
    parts |= {name: further.part for name, further in info.tests.items()}
    scores = {name: recorded.scores(results, at, part) for name, part in parts.items()}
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
            weights, finest = outcome.weights(), info.target.finest_score
            if outcome.test[finest] != scores[info.scored_on][finest]:
                for name, part in parts.items():
                    scores[name] = recorded.by_typed_names(outcome.scores[part], manifest)

    about = _about(results, position, row, {} if refit else scores)
    if isinstance(config, models.Config) and cell.length_limit:
        about["trained_max_length"] = trained = config.values["max_length"]
        config = config.with_max_length(max(trained, min(_HEADROOM * trained, cell.length_limit)))
    answered: dict[str, Answered] = {}
    checked = None
    with target.making() as made, tempfile.TemporaryDirectory(dir=made.parent, prefix=".export-") as scratch:
        built = made if format == OWN else Path(scratch, "model")
        models.save_model(built, config, info.labels, weights, about)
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
            about["abstain"] = {"precision": precision, "threshold": threshold, **figures}
            write_description(built, config, info.labels, about)
        if format != OWN:
            checked = convert(built, config, made, format, real_texts(source, on_note))
    test = None if refit else scores[info.scored_on]
    return Exported(target.path, title(cell.axes), trial_id, test, answered, checked)


def _about(results: Results, position: int, row: Mapping[str, Any], scores: dict[str, Any]) -> dict[str, Any]:
    """What the saved model says of itself. `row` is its trial's record, and a refit has no `scores`."""
    manifest = results.manifest
    cell = manifest.cells[position]
    info = manifest.datasets[cell.dataset]
    return {
        "study": manifest.name,
        "data": cell.dataset,
        "cell": title(cell.axes),
        "trial_id": row["trial_id"],
        "seed": row["seed"],
        "scored": bool(scores),
        "scores": scores,
        "clean": info.clean,
        "reading": asdict(info.reading or recorded.typed_reading(manifest, cell.dataset)),
        "limits": list(caveats(Analysis(Sweep(results, further=False), Options()), [position])),
    }


def _check_loads(folder: Path, trial_id: str) -> None:
    try:
        predictor = models.load_model(folder, "cpu", trust_code=True)
        predictor.predict([models.pair("A text.", "Another.") if predictor.config.is_paired else "A text."])
    except (ModelError, RuntimeError) as error:
        raise StudyError(
            f"the model of trial {trial_id} would not load, so nothing was saved: {error}. "
            f"If {schema.weights_file(trial_id)} is at fault, remove it, and the trial is trained again"
        ) from error
