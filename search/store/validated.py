"""Trials' answers on their validation rows, so that another metric can tune without training them again."""

import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cluster.storage import Folder
from models.metrics.scored import Scored
from models.metrics.sums import Floats, Integers
from models.targets import target_of
from search.store import schema
from search.store.errors import DamagedFileError

MOST_OF_A_HEAD, MOST = 2**13, 2**21
"""The probabilities that are kept of one trial. A head on cached features is soon trained again."""
_SECONDS, _NUMBERS = 30.0, 2**22
"""They are gathered for so long, or up to so many, before they make a file."""

Attempt = tuple[str, float]
"""A record, by its trial's id and the time of its end."""


class Validated(NamedTuple):
    labels: Integers
    prediction: Integers
    probabilities: Floats
    weights: Floats


class ValidatedKeeper:
    """For one thread at a time. What a kill loses costs only training, should the metric change."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._waiting: dict[Attempt, Validated] = {}
        self._numbers, self._written = 0, time.monotonic()

    def add(self, found: Sequence[tuple[Attempt, Validated]]) -> None:
        self._waiting.update(found)
        self._numbers += sum(own.probabilities.size for _, own in found)
        if self._numbers > _NUMBERS or time.monotonic() - self._written > _SECONDS:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._numbers, self._written = self._waiting, {}, 0, time.monotonic()
        if not waiting:
            return
        arrays = [[array.ravel() for array in field] for field in zip(*waiting.values(), strict=True)]
        columns = [*map(list, zip(*waiting, strict=True)), *map(pa.array, arrays)]
        table = pa.table(columns, names=schema.VALIDATED.names).cast(schema.VALIDATED)
        with suppress(OSError):
            self._folder.write(f"{schema.VALIDATION}/{uuid.uuid4().hex}.parquet", schema.to_parquet(table))


def own_tables(folder: Folder, part: str, layout: pa.Schema) -> Iterator[pa.Table]:
    """The files of a folder that only saves time. One that is damaged or not ours is passed over."""
    for name in sorted(folder.list(part)):
        with suppress(DamagedFileError):
            if name.endswith(".parquet"):
                table = schema.from_parquet(folder.read(name) or b"", folder.path(name))
                if table.column_names == layout.names:
                    yield table


def read_validated(folder: Folder, wanted: Collection[Attempt]) -> Iterator[tuple[Attempt, Scored]]:
    for table in own_tables(folder, schema.VALIDATION, schema.VALIDATED):
        for row, attempt in enumerate(
            zip(table["trial_id"].to_pylist(), table["ended"].to_pylist(), strict=True)
        ):
            if attempt in wanted:
                own = Validated(*(table[name][row].values.to_numpy() for name in table.column_names[2:]))
                rows, has_several = len(own.weights), len(own.labels) > len(own.weights)
                shape = (rows, -1) if has_several else (rows,)
                labels, predicted = (each.astype(np.int64).reshape(shape) for each in own[:2])
                probabilities = own.probabilities.reshape(rows, -1)
                yield attempt, target_of(has_several).scored(labels, probabilities, own.weights, predicted)
