"""What a record lacks, worked out from its stored answers. A run keeps it, for those who read later.

Only a metric that the caller hands over is run. The source that results hold may be anybody's.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

import pyarrow as pa

from cluster.storage import Folder
from models.errors import ModelError
from models.metrics.own import OwnMetric, formula_of
from models.metrics.scored import Scored
from models.metrics.scores import FORMULAS
from search.store import schema
from search.store.predictions import Answers
from search.store.records import read_trial_files
from search.store.sensitivity import Key, Sensitivity, read_sensitivities, sensitivity, write_sensitivities
from search.store.shortcuts import Attempt, own_tables, write_own_table
from search.store.validated import read_validated
from search.terminal import tell

T = TypeVar("T")


class LateScores:
    """A split is `validation`, `test`, or a further test set's part."""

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
        tables = own_tables(self._folder, schema.SCORES, schema.LATE_SCORE, set())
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
            table = pa.table(list(map(list, zip(*rows, strict=True))), schema=schema.LATE_SCORE)
            write_own_table(self._folder, schema.SCORES, table)
        if self._unsaved_sensitivities:
            write_sensitivities(self._folder, self._unsaved_sensitivities)
        self._unsaved_scores, self._unsaved_sensitivities = {}, {}

    def _scored(self, split: str, attempts: set[Attempt]) -> Iterator[tuple[Attempt, Scored]]:
        if split == "validation":
            return read_validated(self._folder, attempts)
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
