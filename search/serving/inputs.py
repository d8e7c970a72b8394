"""A model's input, from a file or from Python, read as its training data was."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

import models
from data_prep.cleaning import as_pair, standardise
from data_prep.errors import DataError
from data_prep.formats.columnar import stored_class_names
from data_prep.in_memory import Frame, as_table, is_frame, on_disk
from data_prep.new_files import TextRows, read_new_texts
from data_prep.notes import Notes
from data_prep.reading import Reading
from data_prep.spec import checked
from models.errors import ModelError
from models.saved.folder import DESCRIPTION, read_description
from search.terminal import tell

Texts = str | Path | Frame | Iterable[str] | Iterable[tuple[str, str]]
"""A file, a DataFrame, or the texts or pairs themselves."""
OnNote = Callable[[str], object]

BATCH = 256


def print_note(note: str) -> None:
    tell(f"note: {note}")


def about_cutting(predictor: "models.Predictor") -> str:
    return f"Texts cut at the end to fit the model's max_length of {predictor.config.settings.max_length}"


def trained_reading(model: str | Path) -> Reading:
    """Empty for a model of format 1, which did not keep it."""
    about = read_description(Path(model))["about"]
    try:
        return TypeAdapter(Reading).validate_python(about.get("reading") or {})
    except ValidationError as error:
        raise ModelError(f"{Path(model, DESCRIPTION)} is damaged: its `reading` cannot be used") from error


def max_characters(trained: Reading) -> int:
    return checked({"file": "texts", **trained.among(("max_characters",))}).max_characters


class Input:
    """Batches of rows. The first is read at once, so that a bad file is refused before the model loads."""

    def __init__(
        self, model: str | Path, texts: Texts, carry: Sequence[str], on_note: OnNote, **options: Any
    ) -> None:
        self.notes = Notes()
        self._on_note = on_note
        self._told: set[str] = set()
        trained = trained_reading(model)
        if is_frame(texts) and isinstance(texts, Mapping):
            raise DataError(f"a {type(texts).__name__} holds several splits; pass one of {', '.join(texts)}")
        if isinstance(texts, str | Path) or is_frame(texts):
            batches = _smaller(_read(texts, trained, self.notes, carry, options))
        elif carry:
            raise DataError("`keep` carries over the columns of a file, and these texts come with none")
        else:
            batches = _given(texts, trained)
        self.typed = _typed_columns(texts, carry) if carry and is_frame(texts) else {}
        """A frame's carried columns that hold no text. They keep their types, so that they join back."""
        self._batches = chain(list(islice(batches, 1)), batches)
        self._tell(self.notes.sentences)

    def __iter__(self) -> Iterator[TextRows]:
        yield from self._batches
        self._tell(self.notes)

    def _tell(self, notes: Iterable[str]) -> None:
        for note in notes:
            if note not in self._told:
                self._told.add(note)
                self._on_note(note)


def _typed_columns(frame: Frame, names: Sequence[str]) -> dict[str, pa.Array]:
    table = as_table(frame)
    kinds = (pa.types.is_primitive, pa.types.is_decimal)
    return {
        field.name: column.combine_chunks()
        for field, column in zip(table.schema, table.columns, strict=True)
        if field.name in set(names) - set(stored_class_names(table.schema))
        if any(is_kind(field.type) for is_kind in kinds)
    }


def _read(
    rows: str | Path | Frame, trained: Reading, notes: Notes, carry: Sequence[str], options: Mapping[str, Any]
) -> Iterator[TextRows]:
    with on_disk(rows) as path:
        yield from read_new_texts(Path(path), trained, notes, carry, **options)


def _smaller(batches: Iterable[TextRows]) -> Iterator[TextRows]:
    for texts, carried in batches:
        for start in range(0, len(texts), BATCH):
            some = slice(start, start + BATCH)
            yield TextRows(texts[some], {name: cells[some] for name, cells in carried.items()})


def _given(texts: Iterable[Any] | Frame, trained: Reading) -> Iterator[TextRows]:
    # A table would give the names of its columns, which are texts too.
    if isinstance(texts, Mapping) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
        raise DataError(f"expected a file or a list of texts, not a {type(texts).__name__}; pass one column")
    most = max_characters(trained)

    def read(value: Any, number: int) -> str:
        if not trained.is_paired:
            return standardise(_checked_text(value, number))[:most]
        sides = value.as_py() if isinstance(value, pa.Scalar) else value
        if isinstance(sides, str | Mapping) or not isinstance(sides, Collection) or len(sides) != 2:
            raise DataError(f"the model reads pairs of texts, but row {number} is {sides!r:.60}")
        return as_pair(*(standardise(_checked_text(side, number))[:most] for side in sides))

    rows = (read(each, number) for number, each in enumerate(texts, 1))
    while batch := list(islice(rows, BATCH)):
        yield TextRows(batch, {})


def _checked_text(value: Any, number: int) -> str:
    text = value.as_py() if isinstance(value, pa.Scalar) else value
    if not isinstance(text, str):
        raise DataError(f'text {number} is {text!r:.60}, which is not a string; give a missing text as ""')
    return text


def answers_on(predictor: "models.Predictor", texts: pa.Array) -> models.Predictions:
    found = [
        predictor.predict(texts[start : start + BATCH].to_pylist()) for start in range(0, len(texts), BATCH)
    ]
    names = [field.name for field in fields(models.Predictions) if field.name != "h"]
    return models.Predictions(
        **{name: np.concatenate([getattr(own, name) for own in found]) for name in names}
    )
