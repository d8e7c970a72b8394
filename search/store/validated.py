"""Trials' answers on their validation rows, so that another metric can tune without training them again."""

from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa

from cluster.storage import Folder
from models.metrics.scored import Scored
from models.targets import described, target_from
from search.store import schema
from search.store.shortcuts import Attempt, own_tables, write_own_table

MOST_OF_A_HEAD, MOST = 2**13, 2**21
"""The probabilities that are kept of one trial. A head on cached features is soon trained again."""


def numbers_in(answers: Scored) -> int:
    return answers.probabilities.size or answers.predicted.size


def write_validated(folder: Folder, found: Mapping[Attempt, Scored]) -> None:
    fields = ((own.labels, own.predicted, own.probabilities, own.sums.weights) for own in found.values())
    arrays = [[array.ravel() for array in field] for field in zip(*fields, strict=True)]
    columns = [*map(list, zip(*found, strict=True)), *map(pa.array, arrays)]
    columns.append([described(own.target) for own in found.values()])
    table = pa.table(columns, names=schema.VALIDATED.names).cast(schema.VALIDATED)
    write_own_table(folder, schema.VALIDATION, table)


def read_validated(folder: Folder, wanted: Collection[Attempt]) -> Iterator[tuple[Attempt, Scored]]:
    for table in own_tables(folder, schema.VALIDATION, schema.VALIDATED, set()):
        table = schema.conformed(table, schema.VALIDATED)
        for row, attempt in enumerate(
            zip(table["trial_id"].to_pylist(), table["ended"].to_pylist(), strict=True)
        ):
            if attempt in wanted:
                *marks, probabilities, weights = (
                    column[row].values.to_numpy() for column in table.columns[2:-1]
                )
                rows, has_several = len(weights), len(marks[0]) > len(weights)
                shape = (rows, -1) if has_several else (rows,)
                target = target_from(table[schema.TARGET][row].as_py(), has_several)
                labels, predicted = (each.astype(target.label_type).reshape(shape) for each in marks)
                p = probabilities.reshape(rows, len(probabilities) // rows)
                yield attempt, target.scored(labels, p, weights, predicted)
