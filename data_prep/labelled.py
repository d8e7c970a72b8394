"""Labelled rows to score a model on, with each label turned into one of the model's classes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_prep import arrays, copies, corpus, label_sets, labels, new_files, one_hot
from data_prep.errors import DataError
from data_prep.names import SPLITS, fold, listed
from data_prep.notes import Notes
from data_prep.reading import Reading
from data_prep.spec import DataSpec
from data_prep.types import Split

_LEFT_OUT, UNKNOWN = -1, -2
"""The labels of rows whose class training left out, or set apart as `unknown`."""


def are_unknown(found: NDArray[Any]) -> NDArray[np.bool_]:
    """[rows], from the labels that `read_labelled` gives."""
    return (found == UNKNOWN).reshape(len(found), -1).any(1) & (not label_sets.are_numbers(found))


def read_tests(training: corpus.Corpus, base: Path, notes: Notes) -> dict[str, Split]:
    """The files under `tests`, read as the training data was."""
    tests = {}
    for name, entry in training.spec.tests.items():
        paths = {key: base / Path(entry[key]).expanduser() for key in ("file", "label_file") if key in entry}
        options: dict[str, Any] = entry | paths | {"clean": training.spec.clean}
        path, only, own = options.pop("file"), options.pop("split", None), Notes()
        try:
            if not path.exists():
                raise DataError(f"there is no file or folder {path}")
            rows = read_labelled(path, training.reading, training.known, own, only and str(only), **options)
        except DataError as error:
            raise DataError(f"tests.{name}: {_in_study_words(str(error))}") from None
        tests[name] = replace(rows, groups=copies.keys(rows.texts))
        for note in own:
            notes.add(f"Test set {name}: {_in_study_words(note)}")
    return tests


def _in_study_words(message: str) -> str:
    """The reader speaks of the flags of `evaluate`."""
    message = message.replace("--label-separator", "`label_separator`")
    return re.sub(r"--(text|label|split|header|rename|drop)\b( OLD=NEW)?", r"`\1`", message)


def read_labelled(
    path: Path,
    trained: Reading,
    classes: Sequence[str],
    notes: Notes,
    only: str | None = None,
    **options: Any,
) -> Split:
    """The rows of a file or folder, or those of the split `only`. `options` are DataSpec's."""
    options = new_files.with_pair_as_text(options, trained)
    spec = new_files.spec_for(path, trained, options, notes)
    table = new_files.first_rows(path, spec)
    if not len(table):
        raise DataError(f"{path} holds no rows")
    text = new_files.text_columns(table, spec if options.get("text") else None, trained, notes)
    changes: dict[str, Any] = {"text": None, "pair": text} if trained.is_paired else {"text": text}
    has_label = new_files.has_columns(table, (trained.label or "",), trained) or one_hot.find(
        table, spec, text
    )
    marked = one_hot.classes_of(table, trained.label or "") if trained.has_several_labels else []
    if not options.get("label") and 0 < len(lacking := set(marked) - set(table.columns)) < len(marked):
        raise DataError(f"{path.name} lacks the label columns {listed(sorted(lacking))}, which training had")
    if not options.get("label") and not has_label:
        changes["label"] = None
    class_of = {name: name for name in classes} | trained.classes
    rows = corpus.read(spec.model_copy(update=changes), Path(), notes, class_of)
    notes.add(f"The labels are read from column {rows.reading.label!r} (see --label).")

    chosen = _of_split(rows, only, path, notes)
    if spec.target == "number":
        return Split(arrays.take(rows.texts, chosen), rows.labels[chosen])
    found = [rows.tree.classes[position] for position in np.flatnonzero(rows.counts(chosen))]
    known = _positions(classes, trained, spec)
    if unknown := [name for name in found if labels.key(name, spec) not in known]:
        raise DataError(
            f"{path.name} has the labels {listed(unknown)}, which the model cannot give: its classes are "
            f"{listed(classes)}. Map them with --rename OLD=NEW, or leave their rows out with --drop. "
            "If they join several labels, set --label-separator"
        )
    positions = [known.get(labels.key(name, spec), _LEFT_OUT) for name in rows.tree.classes]
    if rows.labels.ndim == 2:
        marks = label_sets.gathered(rows.labels[chosen], np.array(positions), len(classes))
        if absent := [name for name, count in zip(classes, marks.sum(0), strict=True) if not count]:
            notes.add(f"No row has {listed(absent)}, so macro F1 counts each of those as 0.")
        return Split(arrays.take(rows.texts, chosen), marks)
    targets = np.array(positions, np.int64)[rows.labels]
    kept = chosen[targets[chosen] != _LEFT_OUT]
    gone = [name for name in found if known[labels.key(name, spec)] == _LEFT_OUT]
    notes.tally(f"Rows labelled {listed(gone)}, left out as in training", count=len(chosen) - len(kept))
    if len(kept) and (targets[kept] == UNKNOWN).all():
        raise DataError(f"every row of {path.name} is of a class that was `unknown` in training")
    if not len(kept):
        raise DataError(f"every row of {path.name} has a label that training left out: {listed(gone)}")
    return Split(arrays.take(rows.texts, kept), targets[kept])


def _positions(classes: Sequence[str], trained: Reading, spec: DataSpec) -> dict[str, int]:
    """Each label's class. A label means what it meant in the training data, or else the class of its name."""
    own = {name: position for position, name in enumerate(classes)}
    own |= dict.fromkeys(trained.unknown, UNKNOWN)
    known = {labels.key(name, spec): position for name, position in own.items()}
    for label, name in trained.classes.items():
        if name in own or not name:
            known[labels.key(label, spec)] = own.get(name, _LEFT_OUT)
    return known


def _of_split(rows: corpus.Corpus, only: str | None, path: Path, notes: Notes) -> np.ndarray:
    present = [corpus.SPLIT_NAMES[split] for split in np.unique(rows.given)]
    if only is None:
        if len(present) > 1:
            notes.add(f"The splits {listed(present)} are scored together (see --split).")
        return np.arange(len(rows.labels))
    only = SPLITS.get(fold(only), only)
    if only not in present:
        raise DataError(f"{path.name} has no split {only!r}; its rows count as {listed(present)}")
    return np.flatnonzero(rows.given == corpus.SPLIT_NAMES.index(only))
