"""What a verdict needs to know of a final trial beside its score. It follows from the trial's predictions."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cluster.storage import Folder
from models.errors import ModelError
from models.metrics.collapse import collapsed, is_collapsed
from models.metrics.jackknife import influence
from models.metrics.scores import Formula
from search.store import schema
from search.store.predictions import Answers
from search.store.shortcuts import own_tables, write_own_table

Key = tuple[str, float, str, str]
"""An attempt, a split and a metric."""


class Sensitivity(NamedTuple):
    influence: NDArray[np.float32]
    """What each block of test rows adds to the score."""
    floor: float
    """The score that a collapse would give."""
    collapsed: bool


def sensitivity(formula: Formula, answers: Answers) -> Sensitivity | None:
    """None where the rows are too few. It may raise what a user's metric raises."""
    known = answers.scored()
    rows = answers.apart() if "novelty" in formula.reads else known
    if rows is None:
        return None
    found = influence(formula, rows, answers.groups if rows is known else None)
    if not np.isfinite(found).all():
        return None
    try:
        floor = float(formula.of(collapsed(rows)))
    except ModelError:  # A user's metric may be undefined for a constant answer, as a correlation is.
        floor = 0.0
    floor = floor if np.isfinite(floor) else 0.0
    return Sensitivity(found, floor, is_collapsed(known.labels, known.predicted))


def write_sensitivities(folder: Folder, found: Mapping[Key, Sensitivity]) -> None:
    columns = zip(*((*key, *own) for key, own in found.items()), strict=True)
    write_own_table(folder, schema.SCORES, pa.table(list(map(list, columns)), schema=schema.SENSITIVITY))


def read_sensitivities(folder: Folder, read: set[str]) -> Iterator[tuple[Key, Sensitivity]]:
    """As `own_tables`."""
    for table in own_tables(folder, schema.SCORES, schema.SENSITIVITY, read):
        influences = table["influence"].combine_chunks()
        values, ends = influences.values.to_numpy(), influences.offsets.to_pylist()
        rows = zip(*table.drop_columns("influence").to_pydict().values(), ends, ends[1:], strict=False)
        for trial_id, ended, split, metric, floor, fell, start, stop in rows:
            yield (trial_id, ended, split, metric), Sensitivity(values[start:stop], floor, fell)
