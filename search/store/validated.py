"""Trials' answers on their validation rows, so that another metric can tune without training them again."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cluster.storage import Folder
from models.metrics.scored import Scored
from models.metrics.sums import Floats, Integers
from models.targets import target_of
from search.store import schema
from search.store.shortcuts import Attempt, own_tables, write_own_table

MOST_OF_A_HEAD, MOST = 2**13, 2**21
"""The probabilities that are kept of one trial. A head on cached features is soon trained again."""


class Validated(NamedTuple):
    labels: Integers
    prediction: Integers
    probabilities: Floats
    weights: Floats


def write_validated(folder: Folder, found: Mapping[Attempt, Validated]) -> None:
    arrays = [[array.ravel() for array in field] for field in zip(*found.values(), strict=True)]
    columns = [*map(list, zip(*found, strict=True)), *map(pa.array, arrays)]
    table = pa.table(columns, names=schema.VALIDATED.names).cast(schema.VALIDATED)
    write_own_table(folder, schema.VALIDATION, table)


def read_validated(folder: Folder, wanted: Collection[Attempt]) -> Iterator[tuple[Attempt, Scored]]:
    for table in own_tables(folder, schema.VALIDATION, schema.VALIDATED, set()):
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
