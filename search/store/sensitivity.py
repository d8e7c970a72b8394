"""What a verdict needs to know of a final trial beside its score. It follows from the trial's predictions."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.storage import Folder
from models.errors import ModelError
from models.metrics.collapse import collapsed, is_collapsed, rare_rows_at_stake
from models.metrics.jackknife import influence
from models.metrics.scored import Scored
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
    step: float
    """About what one draw can move it by: a row of the rarest class, or a group of rows."""
    collapsed: bool


def sensitivity(formula: Formula, answers: Answers) -> Sensitivity | None:
    """None where the rows are too few. It may raise what a user's metric raises."""
    known = answers.scored()
    rows = answers.apart() if "novelty" in formula.reads else known
    if rows is None:
        return None
    groups = answers.groups if rows is known else None
    found = influence(formula, rows, groups)
    if not np.isfinite(found).all():
        return None
    right, missed, count = rare_rows_at_stake(rows)
    step = abs(_score(formula, right) - _score(formula, missed)) / max(count, 1)
    if groups is not None:
        step *= np.square(np.bincount(groups)).sum() / len(groups)
    return Sensitivity(found, _score(formula, collapsed(rows)), step, is_collapsed(known))


def _score(formula: Formula, rows: Scored) -> float:
    """A user's metric may be undefined for a constant answer, as a correlation is. That counts as 0."""
    with suppress(ModelError):
        if np.isfinite(score := float(formula.of(rows))):
            return score
    return 0.0


def write_sensitivities(folder: Folder, found: Mapping[Key, Sensitivity]) -> None:
    columns = zip(*((*key, *own) for key, own in found.items()), strict=True)
    write_own_table(folder, schema.SCORES, pa.table(list(map(list, columns)), schema=schema.SENSITIVITY))


def read_sensitivities(folder: Folder, metric: str, read: set[str]) -> Iterator[tuple[Key, Sensitivity]]:
    """`read` is as in `own_tables`."""
    for every in own_tables(folder, schema.SCORES, schema.SENSITIVITY, read):
        table = every.filter(pc.equal(every["metric"], metric))
        influences = table["influence"].combine_chunks()
        values, ends = influences.values.to_numpy(), influences.offsets.to_pylist()
        rows = zip(
            *table.drop_columns(["metric", "influence"]).to_pydict().values(), ends, ends[1:], strict=False
        )
        for trial_id, ended, split, floor, step, fell, start, stop in rows:
            yield (trial_id, ended, split, metric), Sensitivity(values[start:stop], floor, step, fell)
