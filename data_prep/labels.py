"""From labels as typed to classes: spelling, several labels in a cell, names, renaming and leaving out."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_prep import arrays, class_names, label_cells, limits
from data_prep.errors import DataError
from data_prep.formats.batch import LIST_JOINER
from data_prep.names import choices, fold, in_order, listed, tidy
from data_prep.notes import Notes
from data_prep.spec import DataSpec

LEFT_OUT = -1
_SEVERAL = {
    "drop": ("Rows with several labels, left out (`several_labels: multi` keeps them)", 0),
    "first": ("Rows with several labels, given their first", 1),
    "keep": ("Rows with several labels, whose combination is their class", None),
}
_MISSING_LOOKS = {"na", "n/a", "nan", "none", "null", "?", "-", "#n/a", "#div/0!", "#ref!", "#value!"}


def key(name: str, spec: DataSpec) -> str:
    """What two labels must share to be the same."""
    name = unicodedata.normalize("NFKC", name)
    return tidy(name) if spec.keep_case else fold(name)


def check_known(option: str, typed: Iterable[str], known: Iterable[str], spec: DataSpec) -> None:
    """Refuses a label that the user typed and the data lacks. A preset may name more than a copy holds."""
    known = list(known)
    keys = {key(name, spec) for name in known}
    for name in typed if option in spec.model_fields_set else ():
        if key(name, spec) not in keys:
            raise DataError(f"`{option}` names the label {name!r}, which no row has. {choices(name, known)}")


def classify(
    cells: pa.LargeStringArray,
    column: str,
    place: Callable[[int], str],
    spec: DataSpec,
    base: Path,
    notes: Notes,
    known: Collection[str],
) -> tuple[tuple[str, ...], NDArray[np.int64], dict[str, str]]:
    """The classes in order, each row's position among them or LEFT_OUT, and the class of each typed label.

    `place` locates a row.
    """
    distinct, codes = arrays.encode(cells)
    split = split_cells(distinct, len(cells), column, spec, notes, known)
    counts = np.bincount(codes, minlength=len(distinct)).tolist()
    typed, fates = _single(split, spec)
    for fate in dict.fromkeys(filter(None, fates)):
        rows = np.flatnonzero(np.array([own == fate for own in fates])[codes])
        notes.tally(fate, place(int(rows[0])), len(rows))
    classes, labels = to_classes(typed, counts, column, spec, base, notes)
    positions = {name: position for position, name in enumerate(classes)}
    rows = np.array([positions.get(label, LEFT_OUT) for label in labels], np.int64)[codes]
    return classes, rows, dict(zip(typed, labels, strict=True))


def to_classes(
    labels: list[str], counts: Sequence[int], column: str, spec: DataSpec, base: Path, notes: Notes
) -> tuple[tuple[str, ...], list[str]]:
    """The classes in order, and the class of each label, which has so many rows. Empty where it has none."""
    if spec.names is not None:
        labels = _named(labels, spec.names, spec.named_labels(), base, notes)
    labels = _one_spelling(labels, counts, spec, notes)
    labels = _renamed(labels, spec)
    labels = _kept(labels, counts, spec, notes)
    classes = tuple(in_order(set(labels) - {""}))
    if len(classes) > limits.CLASSES:
        raise _too_many(column, len(classes))
    if odd := [name for name in classes if fold(name) in _MISSING_LOOKS]:
        notes.add(f"Kept as classes: {listed(odd)}. If that means no label, list it under `drop`.")
    return classes, labels


def _too_many(column: str, count: int) -> DataError:
    return DataError(
        f"column {column!r} has {count:,} different values, more than the limit of {limits.CLASSES:,} "
        "classes; set `label` to the column of classes"
    )


def split_cells(
    distinct: pa.LargeStringArray,
    rows: int,
    column: str,
    spec: DataSpec,
    notes: Notes,
    known: Collection[str],
) -> list[list[str] | None]:
    """The labels in each distinct cell. A column of free text or ids is refused."""
    count, examples = len(distinct), distinct.slice(0, 200).to_pylist()
    free_text = DataError(
        f"column {column!r} has {count:,} different values in {rows:,} rows "
        f"({listed(example.replace(LIST_JOINER, ',') for example in examples[:2])}), so it holds free text "
        "or ids, not classes; set `label` to the column of classes. If its cells join several labels, set "
        "`label_separator` and `several_labels: multi`"
    )
    # Combinations of several labels can outnumber the classes, but not without bound.
    if count > 20 * limits.CLASSES:
        raise free_text if count > rows / 2 else _too_many(column, count)
    split, doubt = label_cells.split(distinct.to_pylist(), column, spec, notes, known)
    if not known and _is_free_text(count, examples, rows):
        alone = list(dict.fromkeys(label for own in split for label in own or ()))
        if spec.several_labels == "keep" or _is_free_text(len(alone), alone[:200], rows):
            raise free_text
    if doubt:
        raise DataError(doubt)
    return split


def _is_free_text(count: int, examples: Sequence[str], rows: int) -> bool:
    wordy = sum(len(example.split()) for example in examples) >= 4 * len(examples)
    return count > rows / 2 and ((wordy and count > 3) or count > 200 or (count > 0.9 * rows and rows >= 20))


def _single(split: Sequence[list[str] | None], spec: DataSpec) -> tuple[list[str], list[str]]:
    """For each distinct cell one label (empty where its rows are left out), and what to say of that."""
    labels, fates = [], []
    for parts in (own or [] for own in split):
        fate = "" if parts else "Rows with no label, left out"
        if len(parts) > 1:
            fate, most = _SEVERAL[spec.several_labels]
            parts = parts[:most]
        labels.append(",".join(parts))
        fates.append(fate)
    return labels, fates


def _named(
    labels: Sequence[str], typed: Sequence[str], handled: set[str], base: Path, notes: Notes
) -> list[str]:
    parts = [label.split(",") for label in labels]
    used = {part for own in parts for part in own}
    by_id = class_names.by_id(typed, used, base, notes)
    known = {"", *handled, *map(fold, by_id), *map(fold, by_id.values())}
    if unnamed := in_order(part for part in used if fold(part) not in known):
        ids = in_order(by_id)
        raise DataError(
            f"`names` covers the ids {ids[0]} to {ids[-1]}, but not the labels {listed(unnamed)}; "
            "`drop` leaves those out, and `rename` names them"
        )
    return [",".join(by_id.get(part, part) for part in own) for own in parts]


def _one_spelling(labels: Sequence[str], counts: Sequence[int], spec: DataSpec, notes: Notes) -> list[str]:
    """Labels that differ only in case or in the width of their letters get the most common spelling."""
    totals: Counter[str] = Counter()
    for label, count in zip(labels, counts, strict=True):
        totals[label] += count
    usual: dict[str, str] = {}
    for label in sorted(totals, key=lambda label: (totals[label], label), reverse=True):
        usual.setdefault(key(label, spec), label)
    if others := [label for label in totals if usual[key(label, spec)] != label]:
        notes.add(
            f"Joined to the same labels in another case or width (see `keep_case`): {listed(in_order(others))}."
        )
    return [usual[key(label, spec)] for label in labels]


def _renamed(labels: Sequence[str], spec: DataSpec) -> list[str]:
    labels = list(labels)
    merged = [(old, new) for new, olds in spec.merge.items() for old in olds]
    for option, pairs in (("rename", list(spec.rename.items())), ("merge", merged)):
        check_known(option, (old for old, _ in pairs), filter(None, labels), spec)
        changes: dict[str, str] = {}
        for old, new in pairs:
            if not tidy(new):
                raise DataError(f"`{option}` gives {old!r} an empty name; `drop` leaves a class out")
            if changes.setdefault(key(old, spec), tidy(new)) != tidy(new):
                raise DataError(f"`{option}` gives the label {old!r} two new names")
        changes = {key(new, spec): new for new in changes.values()} | changes
        labels = [changes.get(key(label, spec), label) for label in labels]
    return labels


def _kept(labels: Sequence[str], counts: Sequence[int], spec: DataSpec, notes: Notes) -> list[str]:
    check_known("drop", spec.drop, filter(None, labels), spec)
    check_known("keep", spec.keep or (), filter(None, labels), spec)
    wanted = {key(name, spec) for name in (labels if spec.keep is None else spec.keep)}
    wanted -= {key(name, spec) for name in spec.drop}
    wanted |= {key(name, spec) for name in spec.unknown}
    gone = {label for label in labels if label and key(label, spec) not in wanted}
    rows = sum(count for label, count in zip(labels, counts, strict=True) if label in gone)
    fate = "which lose that label and stay" if spec.several_labels == "multi" else "left out"
    notes.tally(f"Rows labelled {listed(in_order(gone))}, {fate}", count=rows)
    return ["" if label in gone else label for label in labels]
