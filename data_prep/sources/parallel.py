"""Parallel files: the texts in one, and on the same lines of another their labels."""

import math
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa

from data_prep import arrays, columns, formats
from data_prep.errors import DataError
from data_prep.formats import grid, streams
from data_prep.formats.cells import Batch, Table
from data_prep.names import fold, listed
from data_prep.notes import Notes
from data_prep.spec import DataSpec

_LABEL_WORDS = {"label", "labels", "y", "target", "targets"}
_SAMPLE_LINES = 2000
_FEW_CLASSES = 20
"""A file that is named as labels may be too short for these to recur."""


def find(paths: Sequence[Path], spec: DataSpec) -> tuple[Path, Path] | None:
    """The file of texts and the file of labels, if that is what these files are."""
    if len(paths) < 2 or not all(path.is_file() for path in paths):
        return None
    labels, *others = sorted(paths, key=lambda path: path.stat().st_size)
    try:
        if not _holds_labels(labels, spec):
            # Very short texts can take less room than their labels.
            if len(others) > 1 or not _is_named_labels(others[0]) or not _holds_labels(others[0], spec):
                return None
            labels, others = others[0], [labels]
        count = _size(labels, spec)
        # A few lost or broken lines must get their error, and not turn the two files into two classes.
        leeway = math.inf if _is_named_labels(labels) else count / 20
        texts = [
            path
            for path in others
            if not _holds_labels(path, spec) and abs(_size(path, spec) - count) <= leeway
        ]
    except (DataError, *formats.DAMAGE):
        return None
    if texts and len(others) > 1:
        raise DataError(
            f"{labels.name} seems to label the lines of one of {listed(path.name for path in texts)} in "
            f"{labels.parent}; name the texts as `file` or `train`, and their labels as `label_file`"
        )
    return (texts[0], labels) if texts else None


def read(texts: Path, labels: Path, spec: DataSpec, notes: Notes) -> Table:
    left, right = _side(texts, spec, notes), _side(labels, spec, notes)
    sizes = len(_column(left)), len(_column(right))
    if sizes[0] != sizes[1]:
        raise DataError(
            f"{texts} has {sizes[0]:,} texts but {labels.name} has {sizes[1]:,} labels; parallel files need "
            "a line each for every row, and a header in both or in neither"
        )
    if not sizes[0]:
        raise DataError(f"{texts} holds no rows")
    if len(left) == len(right) == 1:
        return Table(texts.name, {"text": _column(left), "label": _column(right)})
    own = {name: cells for name, cells in right.items() if name not in left or not cells.equals(left[name])}
    if len(own) == 1 and own.keys().isdisjoint(spec.label_columns()):
        return Table(texts.name, left | {"label": _column(own)})
    if not own or (len(own) > 1 and not own.keys().isdisjoint(left)):
        raise DataError(
            f"{labels} needs its labels in the order of {texts.name}, but {listed(own) or 'none'} of its "
            "columns differ from that file's"
        )
    return Table(texts.name, left | own)


def _column(side: Batch) -> pa.LargeStringArray:
    return next(reversed(side.values()), arrays.strings([]))


def _side(path: Path, spec: DataSpec, notes: Notes) -> Batch:
    """A file's columns. In a plain text file each line is one cell, whatever marks it holds."""
    if formats.is_named_as_table(path):
        return Table.gather(path.name, formats.read_file(path, spec, notes)).columns
    lines = formats.read_lines(path, spec.encoding, notes)
    # A first line such as "question" that recurs below is a label.
    first = "".join(lines[:1])
    is_name = fold(first) in grid.header_names(spec) and first not in islice(lines, 1, None)
    return {"1": arrays.strings(lines[is_name if spec.header is None else spec.header :])}


def _is_named_labels(path: Path) -> bool:
    return bool(_LABEL_WORDS & set(re.split("[^a-z]+", path.name.lower())))


def _holds_labels(path: Path, spec: DataSpec) -> bool:
    """Whether it has short values that recur, and nothing beside them but ids."""
    if formats.is_named_as_table(path):
        table = Table(path.name, next(formats.read_file(path, spec, Notes()), {}))
        names = list(table.columns)
        if len(names) > 1 and not columns.holds_ids(table, names.pop(0)):
            return False
        samples = [table.columns[name][:_SAMPLE_LINES].to_pylist() for name in names]
    else:
        # Any encoding shows whether lines recur.
        samples = [[line for _, line in islice(streams.lines(path, "latin-1"), _SAMPLE_LINES)]]
    return bool(samples) and all(_recur(cells, _is_named_labels(path)) for cells in samples)


def _recur(cells: list[str], are_named_labels: bool) -> bool:
    cells = [cell for cell in cells if cell.strip("\0 \t")]
    most = max(len(cells) / 2, _FEW_CLASSES if are_named_labels else 0)
    return 0 < len(set(cells)) <= most and sum(len(cell.split()) for cell in cells) <= 4 * len(cells)


def _size(path: Path, spec: DataSpec) -> int:
    return len(_column(_side(path, spec, Notes())))
