"""What a record lacks, worked out from its stored answers. A run keeps it, for those who read later.

It lies in the folders that only save time: `scores/`, and `validation/`, whose answers let another metric
tune without training again. Only a metric that the caller hands over is run. The source that results hold
may be anybody's.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from cluster.storage import Folder
from models.errors import ModelError
from models.metrics.own import OwnMetric, formula_of
from models.metrics.scored import Scored
from models.metrics.scores import FORMULAS
from models.targets import described, target_from
from search.errors import DamagedFileError
from search.store import schema
from search.store.predictions import Answers, Sensitivity, sensitivity
from search.store.records import Record, read_trial_files
from search.terminal import tell

T = TypeVar("T")

Attempt = tuple[str, float]
"""A record, by its trial's id and the time of its end."""

MOST_OF_A_HEAD, MOST = 2**13, 2**21
"""The probabilities that are kept of one trial. A head on cached features is soon trained again."""

Key = tuple[str, float, str, str]
"""An attempt, a split and a metric."""

_SECONDS, _NUMBERS = 30.0, 2**22
"""Answers are gathered for so long, or up to so many, before they make a file."""


def _write_own_table(folder: Folder, part: str, table: pa.Table) -> None:
    folder.write(f"{part}/{uuid.uuid4().hex}.parquet", schema.to_parquet(table))


def _own_tables(folder: Folder, part: str, layout: pa.Schema, read: set[str]) -> Iterator[pa.Table]:
    """Of the files not yet `read`, which join those. One that is damaged or not ours is passed over."""
    for name in sorted(folder.list(part).keys() - read):
        read.add(name)
        with suppress(DamagedFileError):
            if name.endswith(".parquet"):
                table = schema.from_parquet(folder.read(name) or b"", folder.path(name), layout.names)
                if set(table.column_names) >= set(layout.names) - {schema.TARGET}:
                    yield table


def numbers_in(answers: Scored) -> int:
    return answers.probabilities.size or answers.predicted.size


def _write_validated(folder: Folder, found: Mapping[Attempt, Scored]) -> None:
    fields = ((own.labels, own.predicted, own.probabilities, own.sums.weights) for own in found.values())
    arrays = [[array.ravel() for array in field] for field in zip(*fields, strict=True)]
    columns = [*map(list, zip(*found, strict=True)), *map(pa.array, arrays)]
    columns.append([described(own.target) for own in found.values()])
    table = pa.table(columns, names=schema.VALIDATED.names).cast(schema.VALIDATED)
    _write_own_table(folder, schema.VALIDATION, table)


def _read_validated(folder: Folder, wanted: Collection[Attempt]) -> Iterator[tuple[Attempt, Scored]]:
    for table in _own_tables(folder, schema.VALIDATION, schema.VALIDATED, set()):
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


def write_sensitivities(folder: Folder, found: Mapping[Key, Sensitivity]) -> None:
    columns = zip(*((*key, *own) for key, own in found.items()), strict=True)
    _write_own_table(folder, schema.SCORES, pa.table(list(map(list, columns)), schema=schema.SENSITIVITY))


def read_sensitivities(folder: Folder, metric: str, read: set[str]) -> Iterator[tuple[Key, Sensitivity]]:
    """`read` is as in `_own_tables`."""
    for every in _own_tables(folder, schema.SCORES, schema.SENSITIVITY, read):
        table = every.filter(pc.equal(every["metric"], metric))
        influences = table["influence"].combine_chunks()
        values, ends = influences.values.to_numpy(), influences.offsets.to_pylist()
        rows = zip(
            *table.drop_columns(["metric", "influence"]).to_pydict().values(), ends, ends[1:], strict=False
        )
        for trial_id, ended, split, floor, step, fell, start, stop in rows:
            yield (trial_id, ended, split, metric), Sensitivity(values[start:stop], floor, step, fell)


class Gatherer:
    """Stores what travels with the records, many trials to a file. What a kill loses costs only time.

    It is for one thread at a time.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._waiting: list[Record] = []
        self._numbers, self._written = 0, time.monotonic()

    def add(self, records: Sequence[Record]) -> None:
        self._waiting += records
        self._numbers += sum(numbers_in(each.validated) for each in records if each.validated)
        if self._numbers > _NUMBERS or time.monotonic() - self._written > _SECONDS:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._numbers, self._written = self._waiting, [], 0, time.monotonic()
        validated = {(each.trial_id, each.ended): each.validated for each in waiting if each.validated}
        sensitivities = {
            (each.trial_id, each.ended, "test", metric): found
            for each in waiting
            for metric, found in each.sensitivities.items()
        }
        with suppress(OSError):
            if validated:
                _write_validated(self._folder, validated)
            if sensitivities:
                write_sensitivities(self._folder, sensitivities)


class Rescorer:
    """Scores ended trials by metrics that their records lack.

    A split is `validation`, `test`, or a further test set's part.
    """

    def __init__(self, folder: Folder, own: Iterable[OwnMetric] = ()) -> None:
        self._folder = folder
        self._formulas = dict(FORMULAS) | {metric.key: formula_of(metric) for metric in own}
        self._sensitivities: dict[Key, Sensitivity | None] = {}
        self._files_read: dict[str, set[str]] = defaultdict(set)
        """For each metric."""
        self._unsaved_scores: dict[Key, float] = {}
        self._unsaved_sensitivities: dict[Key, Sensitivity] = {}
        self._strict: set[str] = set()
        self._failed: set[str] = set()

    def ask_for(self, metric: OwnMetric) -> None:
        """If this one fails, that is an error. One of the study's own is only warned of."""
        self._formulas[metric.key] = formula_of(metric)
        self._strict.add(metric.key)

    @cached_property
    def _scores(self) -> dict[Key, float]:
        tables = _own_tables(self._folder, schema.SCORES, schema.RESCORED, set())
        rows = (row for table in tables for row in zip(*table.to_pydict().values(), strict=True))
        return {row[:4]: row[4] for row in rows if row[4] is not None}

    def scores(
        self, split: str, metric: str, attempts: Sequence[Attempt], only_known: bool = False
    ) -> list[float | None]:
        lacking = {each for each in attempts if (*each, split, metric) not in self._scores}
        formula = self._formulas.get(metric)
        if lacking and formula and set(formula.reads) <= {"probabilities"} and not only_known:
            for attempt, rows in self._scored(split, lacking):
                score = self._tried(metric, partial(formula.of, rows)) if rows.target.has(metric) else None
                if score is not None:
                    key = (*attempt, split, metric)
                    self._scores[key] = self._unsaved_scores[key] = float(score)
        return [self._scores.get((*each, split, metric)) for each in attempts]

    def sensitivities(self, split: str, metric: str, attempts: Sequence[Attempt]) -> list[Sensitivity | None]:
        """Of final trials."""
        known = self._sensitivities
        if any((*each, split, metric) not in known for each in attempts):
            known.update(read_sensitivities(self._folder, metric, self._files_read[metric]))
        if formula := self._formulas.get(metric):
            lacking = {each for each in attempts if (*each, split, metric) not in known}
            for attempt, answers in self._answers(split, lacking, ["group", *formula.reads]):
                key = (*attempt, split, metric)
                measure = partial(sensitivity, formula, answers)
                found = known[key] = self._tried(metric, measure) if answers.target.has(metric) else None
                self._unsaved_sensitivities |= {} if found is None else {key: found}
        return [known.get((*each, split, metric)) for each in attempts]

    def save(self) -> None:
        if rows := [(*key, score) for key, score in sorted(self._unsaved_scores.items())]:
            table = pa.table(list(map(list, zip(*rows, strict=True))), schema=schema.RESCORED)
            _write_own_table(self._folder, schema.SCORES, table)
        if self._unsaved_sensitivities:
            write_sensitivities(self._folder, self._unsaved_sensitivities)
        self._unsaved_scores, self._unsaved_sensitivities = {}, {}

    def _scored(self, split: str, attempts: set[Attempt]) -> Iterator[tuple[Attempt, Scored]]:
        if split == "validation":
            return _read_validated(self._folder, attempts)
        return ((each, own.scored()) for each, own in self._answers(split, attempts, ["probabilities"]))

    def _answers(
        self, split: str, attempts: set[Attempt], columns: list[str]
    ) -> Iterator[tuple[Attempt, Answers]]:
        """Of those that have these columns, beside labels and predictions."""
        waiting = sorted(attempts)
        names = [schema.predictions_file(attempt[0], split) for attempt in waiting]
        tables = read_trial_files(self._folder, names, ["label", "prediction", *columns])
        for attempt, table in zip(waiting, tables, strict=True):
            # Numbers have no probabilities, which a user's metric then does without.
            if table is not None and set(columns) <= {"group", "probabilities", *table.column_names}:
                yield attempt, Answers.of(table)

    def _tried(self, metric: str, measure: Callable[[], T]) -> T | None:
        try:
            return measure()
        except ModelError as error:
            if metric in self._strict:
                raise
            if metric not in self._failed:
                tell(f"warning: {error}. Its figures are left out where it does.")
            self._failed.add(metric)
            return None
