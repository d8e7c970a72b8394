"""`evaluate`: an exported model's scores on a labelled file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import ndtri

import models
from data_prep.labelled import UNKNOWN, read_labelled
from data_prep.notes import Notes
from models.metrics.ranking import ood_auroc
from models.metrics.scores import label_scores
from models.saved.folder import read_saved
from search.comparison.jackknife import LEAVE_ONE_OUT, Answers, influence
from search.comparison.statistics import ALPHA
from search.serving.abstaining import Answered
from search.serving.inputs import BATCH, OnNote, print_note, trained_reading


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
    """Counts of [true class][predicted class], in the order of `classes`."""
    notes: list[str]
    unknown_rows: int = 0
    """Those of classes that were `unknown` in training. They count only in `ood_auroc` and `answered`."""
    answered: Answered | None = None
    """For a model that abstains. All other figures count its likeliest class on every row."""


def evaluate(
    model: str | Path,
    file: str | Path,
    *,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    split: str | None = None,
    device: str | None = None,
    trust_code: bool = False,
    on_note: OnNote = print_note,
    **reading: Any,
) -> Evaluation:
    """Score a labelled file or folder, whose texts and labels are read as the training data's were.

    `split` picks `train`, `validation` or `test` where the data has splits. `reading` takes the options of
    `data`, such as `encoding`, `rename` and `drop`. `on_note` is told how the file was read.
    """
    saved, notes = read_saved(Path(model), trust_code), Notes()
    names = saved.labels.names
    options = {"text": text, "label": label, "clean": bool(saved.about.get("clean")), **reading}
    rows = read_labelled(Path(file), trained_reading(model), names, notes, split, **options)
    for note in notes:
        on_note(note)
    predictor = models.load_model(Path(model), device=device, trust_code=trust_code)
    probabilities, novelty = answers_on(predictor, rows.texts)

    is_known = rows.labels != UNKNOWN
    answers = _answers(rows.labels, probabilities, novelty)
    count = len(answers.table)
    found = label_scores(probabilities[is_known], rows.labels[is_known], np.full(count, 1 / count))
    found["nll"] = -np.log(np.maximum(answers.of_label, np.finfo(np.float32).tiny)).mean()
    scores = {name: float(found[name]) for name in models.SCORES if name in found}
    if count < len(rows):
        scores["ood_auroc"] = ood_auroc(novelty[is_known], novelty[~is_known])
    confusion, threshold = answers.confusion(len(names)), predictor.threshold
    right = probabilities.argmax(1) == rows.labels
    return Evaluation(
        rows=count,
        scores=scores,
        margins={name: _margin(name, answers) for name in scores},
        classes={name: _class_scores(confusion, position) for position, name in enumerate(names)},
        confusion=confusion.tolist(),
        notes=list(notes),
        unknown_rows=len(rows) - count,
        answered=None if threshold is None else Answered.of(probabilities.max(1), right, threshold),
    )


def answers_on(
    predictor: "models.Predictor", texts: pa.Array
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Probabilities and novelty."""
    found = [
        predictor.predict(texts[start : start + BATCH].to_pylist()) for start in range(0, len(texts), BATCH)
    ]
    return np.concatenate([own.probabilities for own in found]), np.concatenate(
        [own.novelty for own in found]
    )


def _answers(
    labels: NDArray[np.int64], probabilities: NDArray[np.float32], novelty: NDArray[np.float32]
) -> Answers:
    lists = pa.FixedSizeListArray.from_arrays(probabilities.ravel(), probabilities.shape[1])
    table = pa.table(
        {"label": labels, "prediction": probabilities.argmax(1), "probabilities": lists, "novelty": novelty}
    )
    return Answers(table.filter(labels != UNKNOWN), table.filter(labels == UNKNOWN))


def _margin(metric: str, answers: Answers) -> float | None:
    if len(answers.table) < 2 or metric not in LEAVE_ONE_OUT:
        return None
    margin = float(ndtri(1 - ALPHA / 2) * np.linalg.norm(influence(metric, answers)))
    return margin if margin > 1e-9 else None


def _class_scores(confusion: NDArray[np.intp], position: int) -> ClassScores:
    hits, rows, called = (
        int(counts.sum())
        for counts in (confusion[position, position], confusion[position], confusion[:, position])
    )
    return ClassScores(
        rows,
        precision=hits / called if called else None,
        recall=hits / rows if rows else None,
        f1=2 * hits / (rows + called) if rows + called else None,
    )
