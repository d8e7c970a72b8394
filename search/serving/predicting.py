"""`predict` and `rank`: an exported model's answers on new texts, in flat memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import data_prep
import models
from data_prep.cleaning import standardise
from search.errors import StudyError

Texts = str | Path | Iterable[str]
"""A file, or the texts themselves."""

_BATCH = 256


def predict(
    model: str | Path,
    texts: Texts,
    *,
    text: str | Sequence[str] | None = None,
    device: str | None = None,
    trust_code: bool = False,
    **reading: Any,
) -> pa.RecordBatchReader:
    """Batches with `prediction`, `p_<class>` and uncertainty, in the input's order. `.read_all()` joins them.

    `text` names a file's text columns, and `reading` takes the options of `data`, such as `encoding`.
    """
    batches = _batches(texts, text, reading)
    predictor = models.load_model(Path(model), device=device, trust_code=trust_code)
    tables = (_answers_batch(predictor, answers) for _, answers in _answered(predictor, batches))
    return pa.RecordBatchReader.from_batches(_layout(predictor), tables)


def rank(
    model: str | Path,
    texts: Texts,
    *,
    acquire: str = "margin",
    top: int = 100,
    text: str | Sequence[str] | None = None,
    device: str | None = None,
    trust_code: bool = False,
    **reading: Any,
) -> pa.Table:
    """The `top` distinct texts to label next: `row` (from 1), `text`, `score` and `prediction`."""
    choices = [name for name in models.ACQUISITIONS if name != "random"]
    if acquire not in choices:
        raise StudyError(f"cannot rank by {acquire!r}; the choices are {', '.join(choices)}")
    if top < 1:
        raise StudyError("--top must be at least 1")
    batches = _batches(texts, text, reading)
    predictor = models.load_model(Path(model), device=device, trust_code=trust_code)
    if acquire in ("bald", "variance") and not predictor.epistemic:
        raise StudyError(f"{acquire} needs an epistemic model, such as an epinet; use margin or entropy")

    best: dict[str, tuple[int, str, float, str]] = {}
    seen = 0
    for batch, answers in _answered(predictor, batches):
        scores = models.acquisition_scores(answers, acquire)
        for row, (each, score, label) in enumerate(
            zip(batch, scores, answers.prediction, strict=True), seen + 1
        ):
            if each.strip():
                best.setdefault(each, (row, each, float(score), predictor.labels.names[label]))
        seen += len(batch)
        best = dict(sorted(best.items(), key=lambda item: -item[1][2])[:top])
    layout = pa.schema(
        {"row": pa.int64(), "text": pa.string(), "score": pa.float64(), "prediction": pa.string()}
    )
    return pa.Table.from_pylist([dict(zip(layout.names, row, strict=True)) for row in best.values()], layout)


def _batches(
    texts: Texts, columns: str | Sequence[str] | None, reading: dict[str, Any]
) -> Iterator[list[str]]:
    """The first batch is read at once, so that a bad file is refused before the model loads."""
    if isinstance(texts, str | Path):
        rows = (each for batch in data_prep.read_texts(texts, columns, **reading) for each in batch)
    else:
        rows = (standardise(each) for each in texts)
    first = list(islice(rows, _BATCH))

    def all_batches() -> Iterator[list[str]]:
        batch = first
        while batch:
            yield batch
            batch = list(islice(rows, _BATCH))

    return all_batches()


def _answered(
    predictor: models.Predictor, batches: Iterable[list[str]]
) -> Iterator[tuple[list[str], models.Answers]]:
    for batch in batches:
        yield batch, predictor.predict(data_prep.clean(batch) if predictor.about.get("clean") else batch)


def _uncertainties(predictor: models.Predictor) -> dict[str, str]:
    """Each column's field of `Answers`."""
    parts = {"aleatoric": "aleatoric", "epistemic": "epistemic"} if predictor.epistemic else {}
    return {"uncertainty": "total", **parts}


def _layout(predictor: models.Predictor) -> pa.Schema:
    numbers = [*(f"p_{name}" for name in predictor.labels.names), *_uncertainties(predictor)]
    return pa.schema([("prediction", pa.string()), *((name, pa.float32()) for name in numbers)])


def _answers_batch(predictor: models.Predictor, answers: models.Answers) -> pa.RecordBatch:
    names = [predictor.labels.names[label] for label in answers.prediction]
    uncertainties = [getattr(answers, field) for field in _uncertainties(predictor).values()]
    return pa.record_batch(
        [names, *np.ascontiguousarray(answers.probabilities.T), *uncertainties], _layout(predictor)
    )
