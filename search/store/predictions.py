"""A trial's answers on each row, as a table and back, and what a verdict needs to know of them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from models.errors import ModelError
from models.metrics.collapse import collapsed, is_collapsed, rare_rows_at_stake
from models.metrics.jackknife import influence
from models.metrics.scored import Scored
from models.metrics.scores import Formula
from models.metrics.sums import Array
from models.targets import Target, described, target_from
from models.targets.one import known_and_unknown
from models.types import Outcome
from search.store import schema


def as_column(values: Array) -> pa.Array:
    """A matrix becomes a list for each row."""
    flat = pa.array(values.reshape(-1))
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def prediction_table(
    outcome: Outcome, part: str, labels: Array, groups: Array | None, target: Target
) -> pa.Table:
    """For a set of test rows. Those of unknown classes come last."""
    if target.has_classes:
        table = _of_classes(outcome, part, labels)
    else:
        found = outcome.predicted[part]
        table = pa.table([labels, found.prediction, found.spread], schema=schema.PREDICTION_OF_NUMBERS)
    table = table.set_column(0, table.field(0).with_metadata({schema.TARGET: described(target)}), table[0])
    if groups is None:
        return table
    unknown = pa.nulls(len(table) - len(labels), schema.GROUP.type)
    return table.append_column(schema.GROUP, pa.chunked_array([groups, unknown]))


def _of_classes(outcome: Outcome, part: str, labels: NDArray[np.int64]) -> pa.Table:
    parts = [outcome.predicted[name] for name in (part, f"unknown_{part}") if name in outcome.predicted]
    prediction, *numbers = (
        as_column(np.concatenate([getattr(own, name) for own in parts]))
        for name in ("prediction", "probabilities", "total", "epistemic", "novelty")
    )
    unknown = len(prediction) - len(labels)
    every = np.append(labels, np.full(unknown, schema.UNKNOWN)) if unknown else labels
    joint = pa.chunked_array([parts[0].joint_nll.astype(np.float32), pa.nulls(unknown, pa.float32())])
    layout = schema.PREDICTION if labels.ndim == 1 else schema.PREDICTION_OF_SEVERAL
    columns = [as_column(every), prediction, numbers[0], joint, *numbers[1:]]
    return pa.table(columns, names=layout.names).cast(layout)


@dataclass(frozen=True)
class Answers:
    """A trial's stored predictions. Only the columns that were read can be used."""

    table: pa.Table
    """The rows of known classes."""
    unknown: pa.Table | None = None

    @classmethod
    def of(cls, table: pa.Table) -> "Answers":
        """From a stored table, read with its labels."""
        if not pa.types.is_integer(table["label"].type):
            return cls(table)
        known = int(np.count_nonzero(table["label"].to_numpy() != schema.UNKNOWN))
        return cls(table.slice(0, known), table.slice(known) if known < len(table) else None)

    @property
    def target(self) -> Target:
        field = self.table.field("label")
        return target_from((field.metadata or {}).get(schema.TARGET.encode()), pa.types.is_nested(field.type))

    @property
    def groups(self) -> Array | None:
        """Equal for rows that are no independent draws. None where all are."""
        return self.column("group") if "group" in self.table.column_names else None

    def column(self, name: str) -> Array:
        column = self.table[name]
        if pa.types.is_nested(column.type):
            return np.asarray(pc.list_flatten(column).to_numpy()).reshape(len(column), -1)
        return np.asarray(column.to_numpy())

    def scored(self, classes: int = 0) -> Scored:
        """`classes` is their number, where the probabilities were not read and counts must cover all."""
        target, read = self.target, self.table.column_names
        labels, predicted = (self.column(name).astype(target.label_type) for name in ("label", "prediction"))
        p = (
            self.column("probabilities")
            if "probabilities" in read
            else np.broadcast_to(np.nan, (len(labels), classes))
        )
        rows = target.scored(labels, p, predicted=predicted)
        rows.joint_nlls = self.column("joint_nll").astype(float) if "joint_nll" in read else None
        return rows

    def apart(self) -> Scored | None:
        """The rows for `ood_auroc`. None unless there are two of unknown classes."""
        if self.unknown is None or len(self.unknown) < 2:
            return None
        return known_and_unknown(self.column("novelty"), np.asarray(self.unknown["novelty"].to_numpy()))

    def confusion(self, classes: int) -> NDArray[np.intp]:
        """Counts of [true class, predicted class], where a row has one."""
        pairs = self.column("label").astype(np.int64) * classes + self.column("prediction")
        return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


class Sensitivity(NamedTuple):
    """What a verdict needs to know of a final trial beside its score."""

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
