"""From a column of cells as typed to each row's class, its number, or its marks for several labels."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_prep import arrays, label_cells, labels, limits, numbers, trees
from data_prep.errors import DataError
from data_prep.notes import Notes
from data_prep.spec import DataSpec
from data_prep.types import NUMBER_TREE, Tree

_SEVERAL = {
    "drop": ("Rows with several labels, left out (`several_labels: multi` keeps them)", 0),
    "first": ("Rows with several labels, given their first", 1),
    "keep": ("Rows with several labels, whose combination is their class", None),
}

Classified = tuple[Tree, NDArray[np.intp], NDArray[Any], dict[str, str]]
"""The classes, the rows that stay, their labels, and each typed label's class."""


def classify(
    cells: pa.LargeStringArray,
    coarse: pa.LargeStringArray | None,
    column: str,
    place: Callable[[int], str],
    spec: DataSpec,
    base: Path,
    notes: Notes,
    known: Mapping[str, str],
) -> Classified:
    """`place` locates a row. `known` has the class of each label that a trained model knows."""
    distinct, codes = arrays.encode(cells)
    if spec.target == "number":
        became = {labels.key(before, spec): after for before, after in known.items()}
        typed = [own.strip() for own in distinct.to_pylist()]
        typed = [became.get(labels.key(cell, spec), cell) for cell in typed] if known else typed
        return _numbers(typed, codes, column, place, spec, notes)
    if spec.target == "ordinal":
        split: list[list[str] | None] = [
            [own] * bool(own) for own in numbers.as_ratings(distinct.to_pylist(), spec, known)
        ]
    else:
        if not (known or spec.says_labels_are_classes):
            numbers.refuse_measurements(distinct.to_pylist(), column)
        split = label_cells.split(distinct, len(cells), column, spec, notes, known)
    used = [_used(own, spec) for own in split]
    fates = [fate for _, fate in used]
    for fate in dict.fromkeys(filter(None, fates)):
        rows = np.flatnonzero(np.array([own == fate for own in fates])[codes])
        notes.tally(fate, place(int(rows[0])), len(rows))
    counts: Counter[str] = Counter()
    for (own, _), count in zip(used, np.bincount(codes).tolist(), strict=True):
        counts.update(dict.fromkeys(own, count))
    classes, class_of = labels.to_classes(counts, spec, base, notes)
    if not classes:
        raise DataError(f"no row has both a text and a label in column {column!r}. {' '.join(notes)}")
    limits.check(len(classes), limits.CLASSES, f"classes in column {column!r}")
    classes = classes if known else tuple(numbers.order_of(class_of, spec))
    if spec.target == "ordinal" and not known and not numbers.are_measured(classes):
        notes.add("The classes are no numbers in order, so errors count the steps between them.")
    position_of = {name: position for position, name in enumerate(classes)}
    positions = [[position_of[class_of[label]] for label in own if class_of[label]] for own, _ in used]
    if spec.several_labels == "multi":
        limits.check(len(cells) * len(classes), limits.MARKS, "marks (rows times labels; see `keep`)")
        rows = np.flatnonzero(np.array([own is not None for own in split])[codes])
        before = np.arange(len(classes))
        tree, after = trees.build(classes, before, None, spec, notes)
        marks = np.zeros((len(split), len(tree.classes)), np.int64)
        for row, own_positions in zip(marks, positions, strict=True):
            row[after[own_positions]] = 1
        found = marks[codes[rows]]
    else:
        each = np.array([own[0] if own else -1 for own in positions])[codes]
        rows = np.flatnonzero(each >= 0)
        before, coarse = each[rows], None if coarse is None else arrays.take(coarse, rows)
        tree, after = trees.build(classes, before, coarse, spec, notes)
        found = after
    return tree, rows, found, _through_tree(class_of, classes, before, tree.classes, after)


def _numbers(
    typed: list[str],
    codes: NDArray[np.integer],
    column: str,
    place: Callable[[int], str],
    spec: DataSpec,
    notes: Notes,
) -> Classified:
    """`typed` are the distinct cells, and `codes` give each row's."""
    cells = typed
    if spec.named_labels():
        cells = labels.chosen(typed, np.bincount(codes).tolist(), spec, notes)
    values = numbers.values_of(cells)
    is_blank = np.zeros(len(cells), bool)
    for at in np.flatnonzero(np.isnan(values)).tolist():
        if not labels.is_missing(cells[at]):
            raise numbers.wrong_number(cells[at], place(int((codes == at).argmax())), column)
        is_blank[at] = cells[at] == typed[at]
    if len(blank := np.flatnonzero(is_blank[codes])):
        notes.tally("Rows with no label, left out", place(int(blank[0])), len(blank))
    rows = np.flatnonzero(~np.isnan(values)[codes])
    if not len(rows):
        raise DataError(f"no row has both a text and a number in column {column!r}. {' '.join(notes)}")
    changed = {before: after for before, after in zip(typed, cells, strict=True) if before != after}
    return NUMBER_TREE, rows, values[codes[rows]] + 0.0, changed


def _used(own: list[str] | None, spec: DataSpec) -> tuple[list[str], str]:
    """Those of a cell's labels that count, and what to say of that."""
    if spec.several_labels == "multi":
        return own or [], "Rows that nobody has labelled, or not for every label, left out" * (own is None)
    if len(own := own or []) < 2:
        return own, "" if own else "Rows with no label, left out"
    fate, most = _SEVERAL[spec.several_labels]
    return [",".join(own[:most])] if own[:most] else [], fate


def _through_tree(
    class_of: Mapping[str, str],
    classes: tuple[str, ...],
    before: NDArray[np.int64],
    names: tuple[str, ...],
    after: NDArray[np.int64],
) -> dict[str, str]:
    """Follows each label to its class in the tree. One that the tree parts into several has none."""
    became: dict[str, list[str]] = {"": [""]}
    for pair in np.unique(before * len(names) + after).tolist():
        became.setdefault(classes[pair // len(names)], []).append(names[pair % len(names)])
    return {label: became[name][0] for label, name in class_of.items() if len(became.get(name, ())) == 1}
