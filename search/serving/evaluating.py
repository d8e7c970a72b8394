"""`evaluate`: an exported model's scores on a labelled file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtri

import models
from data_prep.in_memory import Frame, on_disk
from data_prep.new_files import are_unknown, read_labelled
from data_prep.notes import Notes
from models.metrics.declared import SCORES, TUNABLE
from models.metrics.jackknife import influence
from models.metrics.own import Metrics, OwnMetric, formula_of, metric_names
from models.metrics.scored import Scored
from models.metrics.scores import FORMULAS, Formula
from models.saved.folder import read_saved
from models.targets.one import OneClass, known_and_unknown
from search.deciding.boundaries import ALPHA
from search.errors import StudyError
from search.serving.abstaining import Answered
from search.serving.inputs import OnNote, about_cutting, answers_on, print_note, trained_reading


@dataclass(frozen=True)
class ClassScores:
    rows: int
    precision: float | None
    """None when the class was never predicted."""
    recall: float | None
    """None when no row has the class."""
    f1: float | None


@dataclass(frozen=True)
class Evaluation:
    rows: int
    scores: dict[str, float]
    """By the metric's name."""
    margins: dict[str, float | None]
    """Half the width of each score's 95% interval over the rows. None when the rows show no spread."""
    classes: dict[str, ClassScores]
    confusion: list[list[int]]
    """Counts of [true class][predicted class], in the order of `classes`. Empty unless a row has one."""
    notes: list[str]
    unknown_rows: int = 0
    """Those of classes that were `unknown` in training. They count only in `ood_auroc` and `answered`."""
    answered: Answered | None = None
    """For a model that abstains. All other figures count its likeliest class on every row."""


def evaluate(
    model: str | Path,
    file: str | Path | Frame,
    *,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    split: str | None = None,
    metrics: Metrics = (),
    device: str | None = None,
    trust_code: bool = False,
    on_note: OnNote = print_note,
    **reading: Any,
) -> Evaluation:
    """Score a labelled file, folder or DataFrame, which is read as the training data was.

    `split` picks `train`, `validation` or `test` where the data has splits. `reading` takes the options of
    `data`, such as `encoding`, `rename` and `drop`. `on_note` is told how the file was read.
    `metrics` are your own, as functions or `FILE.py:function`, to measure beside the built-in ones.
    """
    saved, notes = read_saved(Path(model), trust_code), Notes()
    names, asked = saved.labels.names, metric_names(metrics)
    target = saved.config.target.of_classes(names)
    for name in (name for name in asked if not target.has(name)):
        raise StudyError(f"{name} cannot be measured, since the model's labels are {target.wording}")
    own = [OwnMetric.named(name, Path.cwd()) for name in asked if name not in TUNABLE]
    options = {"text": text, "label": label, "clean": bool(saved.about.get("clean")), **reading}
    with on_disk(file) as path:
        rows = read_labelled(Path(path), trained_reading(model), names, notes, split, **options)
    predictor = models.load_model(Path(model), device=device, trust_code=trust_code)
    if cut := sum(predictor.cuts(text.as_py()) for text in rows.texts):
        notes.tally(about_cutting(predictor), count=cut)
    for note in notes:
        on_note(note)
    found = answers_on(predictor, rows.texts)

    is_known = ~are_unknown(rows.labels)
    count = int(is_known.sum())
    known = target.scored(
        rows.labels[is_known], found.probabilities[is_known], None, found.prediction[is_known]
    )
    wanted = {*SCORES, "auroc", *asked} - {"joint_nll", "ood_auroc"}
    measured = {name: (FORMULAS[name], known) for name in TUNABLE if name in wanted and target.has(name)}
    measured |= {metric.name: (formula_of(metric), known) for metric in own}
    if count < len(rows):
        apart = known_and_unknown(found.novelty[is_known], found.novelty[~is_known])
        measured["ood_auroc"] = FORMULAS["ood_auroc"], apart
    scores = {name: float(formula.of(scored)) for name, (formula, scored) in measured.items()}
    scores = {name: score for name, score in scores.items() if np.isfinite(score)}
    answered = None
    if predictor.threshold is not None:
        answered = Answered.of(
            found.probabilities.max(1), found.prediction == rows.labels, predictor.threshold
        )
    by_class = zip(names, *known.counts, strict=True) if target.has_classes else ()
    return Evaluation(
        rows=count,
        scores=scores,
        margins={name: _margin(*measured[name]) for name in scores},
        classes={name: _class_scores(*map(int, own)) for name, *own in by_class},
        confusion=_confusion(known, len(names)) if isinstance(target, OneClass) else [],
        notes=list(notes),
        unknown_rows=len(rows) - count,
        answered=answered,
    )


def _margin(formula: Formula, rows: Scored) -> float | None:
    if len(rows.labels) < 2:
        return None
    margin = float(ndtri(1 - ALPHA / 2) * np.linalg.norm(influence(formula, rows)))
    # Below this it is rounding. Errors of numbers are in any unit.
    return margin if margin > 1e-9 * (abs(float(formula.of(rows))) or 1) else None


def _confusion(rows: Scored, classes: int) -> list[list[int]]:
    counts = np.bincount(rows.labels * classes + rows.predicted, minlength=classes**2)
    return list(counts.reshape(classes, classes).tolist())


def _class_scores(hits: int, rows: int, called: int) -> ClassScores:
    return ClassScores(
        rows,
        precision=hits / called if called else None,
        recall=hits / rows if rows else None,
        f1=2 * hits / (rows + called) if rows + called else None,
    )
