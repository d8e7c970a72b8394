"""Labels that are written as a mark or a score for each class: in columns, or together in one cell."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_prep import arrays, columns, limits
from data_prep.errors import DataError
from data_prep.formats.cells import LIST_JOINER, Table
from data_prep.names import fold, listed
from data_prep.spec import NOT_LABELLED, DataSpec

_MISSING = -np.inf
_MARKS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0, "x": 1.0}
_MARKS |= dict.fromkeys(("", "na", "n/a", "nan", "null"), _MISSING)
_PLUS = " + "


def find(table: Table, spec: DataSpec, taken: Iterable[str]) -> str | None:
    """The one-hot columns that `label` names, or else those of a table that has no other label.

    They go by the key of their mapping, whose columns are `key.class`, or by their names joined.
    """
    if isinstance(spec.label, tuple):
        return _PLUS.join(columns.named(table, typed, "label") for typed in spec.label)
    if spec.label is not None:
        key = fold(spec.label)
        is_one_hot = key not in table.columns and classes_of(table, key).keys() <= table.columns.keys()
        return key if is_one_hot else None
    free = [name for name in table.columns if name not in taken]
    usual = columns.usual_labels(free)
    if len(free) < 2 or any(_shares(table, name, spec) is None for name in usual):
        return None
    scores = {name: own for name in free if (own := _shares(table, name, spec)) is not None}
    varying = sum(own.min() < own.max() for own in scores.values())
    # One of several classes may have a label column's name, such as `emotion` or `rating`.
    several = spec.several_labels == "multi"
    if varying < 2 + bool(usual) or (usual and not (several or np.all(sum(scores.values()) == 1))):
        return None
    is_alone = not columns.recurring(table, [name for name in free if name not in scores])
    if not is_alone or not (several or np.isclose(sum(scores.values()), 1, atol=0.02).mean() >= 0.8):
        return None
    key = next(iter(scores)).rpartition(".")[0]
    return key if classes_of(table, key).keys() == scores.keys() else _PLUS.join(scores)


def classes_of(table: Table, found: str) -> dict[str, str]:
    """Each one-hot column, and its class."""
    members = {name: name.removeprefix(f"{found}.") for name in table.columns if name.startswith(f"{found}.")}
    return members or {name: name for name in found.split(_PLUS)}


def with_labels(table: Table, found: str, spec: DataSpec) -> Table:
    """The table with a column of labels, named `found`. One with no such columns stays as it is."""
    classes = classes_of(table, found)
    missing = [name for name in classes if name not in table.columns]
    if len(missing) == len(classes) or found in classes.keys() & table.columns.keys():
        return table
    if missing:
        raise DataError(f"{table.name} lacks the one-hot columns {listed(missing)}")
    scores = np.column_stack([_scores(table, name) for name in classes])
    distinct, codes = np.unique(scores, axis=0, return_inverse=True)
    labels = arrays.strings(_labels(distinct, list(classes.values()), table.name, spec))
    return Table(table.name, {**table.columns, found: arrays.take(labels, codes)})


def in_cells(cells: Sequence[Any], column: str, spec: DataSpec) -> list[str] | None:
    """The labels of cells like `{'a': 1, 'b': 0}` or `[0, 1, 0]`, if all filled cells are like that."""
    vectors = [cell for cell in cells if isinstance(cell, list) and any(cell)]
    lengths, opening = set(map(len, vectors)), [_number(vector[0]) for vector in vectors[:1]]
    # Lists of the ids 0 and 1 would differ in length.
    if len(lengths) > 1 or 1 in lengths or np.isnan(opening).any():
        return None
    rows = [cell if isinstance(cell, dict) else dict(enumerate(cell or ())) for cell in cells]
    names = {name: at for at, name in enumerate(dict.fromkeys(name for row in rows for name in row))}
    limits.check(len(rows) * len(names), limits.MARKS, f"marks in column {column!r}")
    scores = np.full((len(rows), len(names)), _MISSING)
    for own, row in zip(scores, rows, strict=True):
        own[[names[name] for name in row]] = list(map(_number, row.values()))
    if np.isnan(scores).any() or not (scores > 0).any() or (vectors and (scores > 1).any()):
        return None
    return _labels(scores, list(map(str, names)), f"column {column!r}", spec)


def _labels(scores: NDArray[np.float64], names: Sequence[str], where: str, spec: DataSpec) -> list[str]:
    """The cell of labels for each row of scores. Under `multi`, those over a half, which may be none."""
    if spec.several_labels != "multi":
        return [_best(dict(zip(names, row, strict=True))) for row in scores.tolist()]
    # Where only the labels that apply are marked, a blank can only mean no.
    missing = (scores == _MISSING) & (scores == 0).any() & (spec.missing_marks != "zero")
    unjudged = missing.all(1) | (scores == -1).all(1)
    if spec.missing_marks is None and missing[~unjudged].any():
        lacking = listed(compress(names, missing[~unjudged].any(0)))
        raise DataError(
            f"some rows of {where} lack a mark for {lacking}, where others say 0. If that means no, set "
            "`missing_marks: zero`; if it means not judged, `missing_marks: drop` leaves those rows out"
        )
    for row, at in np.argwhere(((scores < 0) | (scores > 1)) & (scores != _MISSING) & ~unjudged[:, None]):
        raise DataError(
            f"a row has {scores[row, at]:g} for the label {names[at]!r}, but under `several_labels: multi` "
            "each mark runs from 0 to 1; turn votes into marks, and remove rows that are not labelled"
        )
    return [
        NOT_LABELLED if is_out else LIST_JOINER.join(compress(names, row > 0.5))
        for row, is_out in zip(scores, unjudged | missing.any(1), strict=True)
    ]


def _best(scores: dict[str, float]) -> str:
    """The classes that score over a half, best first. With none, or with counts of votes, the best ones."""
    best = max(scores.values(), default=0)
    ranked = sorted(scores, key=lambda name: -scores[name])
    chosen = (name for name in ranked if 0 < scores[name] == best or 0.5 < scores[name] <= best <= 1)
    return LIST_JOINER.join(chosen)


def _number(cell: Any) -> float:
    word = "" if cell is None else str(cell).strip().lower()
    try:
        return _MARKS[word] if word in _MARKS else float(word.replace(",", "."))
    except ValueError:
        return np.nan


def _shares(table: Table, name: str, spec: DataSpec) -> NDArray[np.float64] | None:
    """A sample of the column, if it holds marks or scores from 0 to 1, or -1 for a row not judged."""
    values = np.array([_number(cell) for cell in columns.spread(table.columns[name])])
    is_share, filled = (values >= 0) & (values <= 1), np.count_nonzero(values != _MISSING)
    # Under `multi` a few stray cells are refused later, by their values.
    least = filled * (0.9 if spec.several_labels == "multi" else 1)
    return np.where(is_share, values, 0) if filled and (is_share | (values == -1)).sum() >= least else None


def _scores(table: Table, name: str) -> NDArray[np.float64]:
    distinct, codes = arrays.encode(table.columns[name])
    cells = distinct.to_pylist()
    values = np.array([_number(cell) for cell in cells])
    if wrong := [cell for cell, value in zip(cells, values, strict=True) if not value < np.inf]:
        raise DataError(
            f"several label columns are read as one-hot, but column {name!r} of {table.name} holds "
            f"{listed(wrong, 3)}, not marks such as 0 and 1; set `label` to one column"
        )
    return values[codes]
