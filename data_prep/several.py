"""Under `several_labels: multi`, from cells as typed to a mark for each row and class."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_prep import arrays, labels, limits, trees
from data_prep.errors import DataError
from data_prep.notes import Notes
from data_prep.spec import DataSpec


def classify(
    cells: pa.LargeStringArray, column: str, spec: DataSpec, base: Path, notes: Notes, known_classes: bool
) -> tuple[trees.Tree, NDArray[np.int64], dict[str, str]]:
    """The classes, marks of [rows, classes], and the class of each typed label. Every row stays."""
    distinct, codes = arrays.encode(cells)
    split = labels.split_cells(distinct, len(cells), column, spec, notes, known_classes)
    rows: Counter[str] = Counter()
    for own, count in zip(split, np.bincount(codes, minlength=len(split)).tolist(), strict=True):
        rows.update(dict.fromkeys(own, count))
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
        row[[places[typed] for typed in own if typed in places]] = 1
    return (
        tree,
        marks[codes],
        {typed: tree.classes[places[typed]] if typed in places else "" for typed in rows},
    )
