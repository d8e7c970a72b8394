"""Under `several_labels: multi`, from cells as typed to a mark for each row and class."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_prep import arrays, labels, limits, trees
from data_prep.errors import DataError
from data_prep.notes import Notes
from data_prep.spec import DataSpec


def classify(
    cells: pa.LargeStringArray, column: str, spec: DataSpec, base: Path, notes: Notes, known: Collection[str]
) -> tuple[trees.Tree, NDArray[np.int64], dict[str, str]]:
    """The classes, marks of [rows, classes], and the class of each typed label. Unjudged rows are LEFT_OUT."""
    distinct, codes = arrays.encode(cells)
    split = labels.split_cells(distinct, len(cells), column, spec, notes, known)
    rows: Counter[str] = Counter()
    for own, count in zip(split, np.bincount(codes, minlength=len(split)).tolist(), strict=True):
        rows.update(dict.fromkeys(own or (), count))
    if len(rows) > 1 and not (known or spec.label_separator) and all(len(own or ()) < 2 for own in split):
        notes.add(f"No row has several labels. If a mark joins them in {column!r}, set `label_separator`.")
    classes, became = labels.to_classes(list(rows), list(rows.values()), column, spec, base, notes)
    if not classes:
        raise DataError(f"no row has a label in column {column!r}. {' '.join(notes)}".strip())
    if len(cells) * len(classes) > limits.MARKS:
        raise DataError(
            f"{len(cells):,} rows of {len(classes):,} labels make more marks than the limit of "
            f"{limits.MARKS:,}; give fewer rows, or `keep` fewer labels"
        )
    tree, positions = trees.build(classes, np.arange(len(classes)), None, spec, notes)
    position_of = dict(zip(classes, positions.tolist(), strict=True))
    places = {typed: position_of[name] for typed, name in zip(rows, became, strict=True) if name}
    marks = np.zeros((len(split), len(tree.classes)), np.int64)
    for row, own in zip(marks, split, strict=True):
        row[[places[typed] for typed in own or () if typed in places]] = 1
    marks[[own is None for own in split]] = labels.LEFT_OUT
    class_of = {typed: tree.classes[places[typed]] if typed in places else "" for typed in rows}
    return tree, marks[codes], class_of
