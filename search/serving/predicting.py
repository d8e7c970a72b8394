"""`predict` and `rank`: an exported model's answers on new texts, in flat memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import data_prep
import models
from data_prep.cleaning import PAIR_JOINER
from data_prep.new_files import TextRows
from models.train.acquisition import CANDIDATES, varied
from search.errors import StudyError
from search.serving.inputs import Input, OnNote, Texts, about_cutting, print_note


@dataclass(frozen=True)
class _Predicted:
    rows: TextRows
    first: int
    """The number of the first row, from 1."""
    filled: list[int]
    """The positions of the rows that have a text. Only they have answers."""
    answers: models.Predictions


class _Candidate(NamedTuple):
    row: int
    text: str
    score: float
    prediction: str | float
    h: NDArray[np.float32] | None


def predict(
    model: str | Path,
    texts: Texts,
    *,
    text: str | Sequence[str] | None = None,
    keep: str | Sequence[str] = (),
    device: str | None = None,
    trust_code: bool = False,
    on_note: OnNote = print_note,
    **reading: Any,
) -> pa.RecordBatchReader:
    """Batches with `prediction`, `p_<class>`, uncertainty, `row` and `text`. `.read_all()` joins them.

    There is a row for each of the input's, in its order, with nulls where the text is empty. A file is read
    as the training data was, unless `text` names other columns; `reading` takes the options of `data`, such
    as `encoding`. `keep` names columns to carry over, and `on_note` is told how the file was read.

    A model that abstains adds `abstained`, and gives no `prediction` where that is true. One whose study had
    unknown classes adds `novelty`. One of pairs adds `pair`. With several labels to a row, `prediction` lists
    them between commas. For a number, `prediction` is that, and an epistemic model adds its `spread`.
    """
    kept = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    source = Input(model, texts, kept, on_note, text=text, **reading)
    return predictions(models.load_model(Path(model), device=device, trust_code=trust_code), source, kept)


def predictions(predictor: models.Predictor, source: Input, kept: Sequence[str]) -> pa.RecordBatchReader:
    layout = _layout(predictor, kept, source.typed)
    batches = (_batch(predictor, each, layout, source.typed) for each in _predicted(predictor, source))
    return pa.RecordBatchReader.from_batches(layout, batches)


def rank(
    model: str | Path,
    texts: Texts,
    *,
    acquire: str = "margin",
    top: int = 100,
    text: str | Sequence[str] | None = None,
    device: str | None = None,
    trust_code: bool = False,
    on_note: OnNote = print_note,
    **reading: Any,
) -> pa.Table:
    """The `top` distinct texts to label next: `row` (from 1), `text`, `score` and `prediction`.

    `diverse_margin` gives a varied batch, as it does in a study.
    """
    choices = [name for name in models.ACQUISITIONS if name != "random"]
    if acquire not in choices:
        raise StudyError(f"cannot rank by {acquire!r}; the choices are {', '.join(choices)}")
    if top < 1:
        raise StudyError("--top must be at least 1")
    source = Input(model, texts, (), on_note, text=text, **reading)
    predictor = models.load_model(Path(model), device=device, trust_code=trust_code)
    if acquire in ("bald", "variance") and not predictor.epistemic:
        raise StudyError(f"{acquire} needs an epistemic model, such as an epinet; use margin or entropy")

    if not predictor.config.target.has_classes and acquire != "variance":
        raise StudyError(f"{acquire} needs classes; an epistemic model of numbers ranks by variance")

    is_varied = acquire == "diverse_margin"
    best: dict[str, _Candidate] = {}
    for batch in _predicted(predictor, source, keep_h=is_varied):
        answers = batch.answers
        scores, labels = models.acquisition_scores(answers, acquire), _named(predictor, answers)
        for place, at in enumerate(batch.filled):
            each, label = _writable(batch.rows.texts[at]), labels[place]
            # A copy, or one candidate would keep its whole batch in memory.
            h = None if answers.h is None else answers.h[place].copy()
            best.setdefault(each, _Candidate(batch.first + at, each, float(scores[place]), label, h))
        most = top * CANDIDATES if is_varied else top
        best = dict(sorted(best.items(), key=lambda item: -item[1].score)[:most])
    chosen = list(best.values())
    if is_varied:
        chosen = [chosen[place] for place in varied(np.array([own.h for own in chosen]), top)]
    texts = _text_columns(predictor, [own.text for own in chosen])
    types = {"row": pa.int64(), **dict.fromkeys(texts, pa.string()), "score": pa.float64()}
    layout = pa.schema(types | {"prediction": _type_of_prediction(predictor)})
    others = {name: [getattr(own, name) for own in chosen] for name in ("row", "score", "prediction")}
    return pa.table(others | texts, layout)


def _type_of_prediction(predictor: models.Predictor) -> pa.DataType:
    return pa.string() if predictor.config.target.has_classes else pa.float64()


def _named(predictor: models.Predictor, answers: models.Predictions) -> NDArray[Any]:
    if not predictor.config.target.has_classes:
        return answers.prediction
    names = np.array(predictor.labels.names, object)
    if answers.prediction.ndim == 1:
        return names[answers.prediction]
    mark = next((mark for mark in ",|;" if mark not in "".join(names)), "\n")
    return np.array([mark.join(names[marks > 0]) for marks in answers.prediction], object)


def _text_columns(predictor: models.Predictor, texts: Sequence[str]) -> dict[str, list[str]]:
    if not predictor.config.is_paired:
        return {"text": list(texts)}
    sides = [text.partition(PAIR_JOINER) for text in texts]
    return {"text": [own[0] for own in sides], "pair": [own[2] for own in sides]}


def _predicted(predictor: models.Predictor, source: Input, keep_h: bool = False) -> Iterator[_Predicted]:
    first = 1
    for rows in source:
        typed = list(_text_columns(predictor, rows.texts).values())
        sides = list(map(data_prep.clean, typed)) if predictor.about.get("clean") else typed
        texts = [PAIR_JOINER.join(own) if all(own) else "" for own in zip(*sides, strict=True)]
        for at, each in enumerate(texts):
            if not each:
                was_filled = all(side[at] for side in typed)
                what = "whose text `clean` left empty" if was_filled else "with an empty text"
                source.notes.tally(f"Rows {what}, given no label", f"row {first + at}")
            elif predictor.cuts(each):
                source.notes.tally(about_cutting(predictor), f"row {first + at}")
        filled = [at for at, each in enumerate(texts) if each]
        yield _Predicted(rows, first, filled, predictor.predict([texts[at] for at in filled], keep_h=keep_h))
        first += len(texts)


def _layout(predictor: models.Predictor, kept: Sequence[str], typed: Mapping[str, pa.Array]) -> pa.Schema:
    classes = predictor.labels.names if predictor.config.target.has_classes else ()
    numbers = [*(f"p_{name}" for name in classes), *predictor.uncertainties]
    types = {"prediction": _type_of_prediction(predictor), **dict.fromkeys(numbers, pa.float32())}
    types |= {} if predictor.threshold is None else {"abstained": pa.bool_()}
    types |= {"row": pa.int64(), **dict.fromkeys(_text_columns(predictor, []), pa.string())}
    for name in kept:
        kind = typed[name].type if name in typed else pa.string()
        while name in types:
            name = f"input_{name}"
        types[name] = kind
    return pa.schema(types)


def _batch(
    predictor: models.Predictor, predicted: _Predicted, layout: pa.Schema, typed: Mapping[str, pa.Array]
) -> pa.RecordBatch:
    answers, (texts, carried) = predicted.answers, predicted.rows
    abstained = predictor.abstains(answers)
    names = pa.array(_named(predictor, answers), _type_of_prediction(predictor), mask=abstained)
    uncertainties = [getattr(answers, field).astype(np.float32) for field in predictor.uncertainties.values()]
    numbers = map(pa.array, [*np.ascontiguousarray(answers.probabilities.T), *uncertainties])
    flags = [] if predictor.threshold is None else [pa.array(abstained)]
    place = {at: position for position, at in enumerate(predicted.filled)}
    spread = pa.array([place.get(at) for at in range(len(texts))], pa.int64())
    rows = np.arange(len(texts)) + predicted.first
    columns = [column.take(spread) for column in (names, *numbers, *flags)]
    written = _text_columns(predictor, list(map(_writable, texts))).values()
    kept = (typed[name].take(rows - 1) if name in typed else cells for name, cells in carried.items())
    return pa.record_batch([*columns, rows, *written, *kept], layout)


def _writable(text: str) -> str:
    """A string from Python may hold half of a character, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
