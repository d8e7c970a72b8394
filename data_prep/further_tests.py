"""The files under `tests`, read as the training data was and labelled with its classes."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep import arrays
from data_prep.errors import DataError
from data_prep.labelled import UNKNOWN, read_labelled
from data_prep.notes import Notes
from data_prep.spec import DataSpec
from data_prep.types import Dataset, Split


def with_tests(folds: list[Dataset], spec: DataSpec, base: Path) -> list[Dataset]:
    known, unknown, told = {}, {}, []
    for name, typed in spec.tests.items():
        notes = Notes()
        try:
            rows = _read(dict(typed), folds[0], spec, base, notes)
        except DataError as error:
            raise DataError(f"tests.{name}: {_in_study_words(str(error))}") from None
        seen = np.concatenate([arrays.hashes(fold.train.texts) for fold in folds])
        notes.tally("Texts that are also in train", count=int(np.isin(arrays.hashes(rows.texts), seen).sum()))
        told += [f"Test set {name}: {_in_study_words(note)}" for note in notes]
        is_unknown = (rows.labels == UNKNOWN).reshape(len(rows), -1).any(1)
        known[name] = _among(rows, ~is_unknown)
        if is_unknown.any():
            unknown[name] = _among(rows, is_unknown)
    return [replace(fold, tests=known, unknown_tests=unknown, notes=(*fold.notes, *told)) for fold in folds]


def _read(options: dict[str, object], dataset: Dataset, spec: DataSpec, base: Path, notes: Notes) -> Split:
    path = base / Path(str(options.pop("file"))).expanduser()
    if not path.exists():
        raise DataError(f"there is no file or folder {path}")
    if "label_file" in options:
        options["label_file"] = base / Path(str(options["label_file"])).expanduser()
    only = options.pop("split", None)
    options["clean"] = spec.clean
    return read_labelled(
        path, dataset.reading, dataset.classes, notes, str(only) if only else None, **options
    )


def _among(rows: Split, kept: np.ndarray) -> Split:
    return Split(arrays.take(rows.texts, np.flatnonzero(kept)), rows.labels[kept])


def _in_study_words(message: str) -> str:
    """The reader speaks of the flags of `evaluate`."""
    return re.sub(r"--(text|label|split|header|rename|drop)\b( OLD=NEW)?", r"`\1`", message)
