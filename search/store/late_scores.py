"""Scores that a record lacks, worked out from its stored answers. A run keeps them, for those who read later.

Only a metric that the caller hands over is run. The source that results hold may be anybody's.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cluster.storage import Folder
from models.errors import ModelError
from models.metrics.jackknife import influence
from models.metrics.own import OwnMetric, formula_of
from models.metrics.scored import Scored
from models.metrics.scores import FORMULAS
from search.store import schema
from search.store.predictions import Answers
from search.store.records import read_trial_file
from search.store.validated import Attempt, own_tables, read_validated
from search.terminal import tell

_Key = tuple[str, float, str, str]
"""An attempt, a split and a metric."""
T = TypeVar("T")


class LateScores:
    """A split is `validation`, `test`, or a further test set's part."""

    def __init__(self, folder: Folder, own: Iterable[OwnMetric] = ()) -> None:
        self._folder = folder
        self._formulas = {
            name: each for name, each in FORMULAS.items() if set(each.reads) <= {"probabilities"}
        }
        self._formulas |= {metric.key: formula_of(metric) for metric in own}
        self._unsaved: set[_Key] = set()
        self._strict: set[str] = set()
        self._failed: set[str] = set()

    def ask_for(self, metric: OwnMetric) -> None:
        """If this one fails, that is an error. One of the study's own is only warned of."""
        self._formulas[metric.key] = formula_of(metric)
        self._strict.add(metric.key)

    @cached_property
    def _known(self) -> dict[_Key, dict[str, Any]]:
        known: dict[_Key, dict[str, Any]] = {}
        for table in own_tables(self._folder, schema.SCORES, schema.LATE_SCORE):
            for *key, score, spread in zip(*table.to_pydict().values(), strict=True):
                found = {"score": score, "influence": spread}
                known.setdefault(tuple(key), {}).update((n, v) for n, v in found.items() if v is not None)
        return known

    def scores(
        self, split: str, metric: str, attempts: Sequence[Attempt], only_known: bool = False
    ) -> list[float | None]:
        lacking = {each for each in attempts if "score" not in self._known.get((*each, split, metric), {})}
        if lacking and metric in self._formulas and not only_known:
            for attempt, rows in self._answers(split, lacking):
                score = self._tried(metric, self._formulas[metric].of, rows)
                self._note((*attempt, split, metric), "score", None if score is None else float(score))
        return [self._known.get((*each, split, metric), {}).get("score") for each in attempts]

    def influence(self, split: str, metric: str, attempt: Attempt) -> NDArray[np.float32] | None:
        key, formula = (*attempt, split, metric), self._formulas.get(metric)
        if formula and "influence" not in self._known.get(key, {}) and metric not in self._failed:
            for _, rows in self._answers(split, {attempt}):
                self._note(key, "influence", self._tried(metric, lambda own: influence(formula, own), rows))
        found = self._known.get(key, {}).get("influence")
        return None if found is None else np.asarray(found, np.float32)

    def save(self) -> None:
        fields = schema.LATE_SCORE.names[:4]
        rows = [dict(zip(fields, key, strict=True)) | self._known[key] for key in sorted(self._unsaved)]
        if rows:
            content = schema.to_parquet(pa.Table.from_pylist(rows, schema.LATE_SCORE))
            self._folder.write(f"{schema.SCORES}/{uuid.uuid4().hex}.parquet", content)
        self._unsaved.clear()

    def _answers(self, split: str, attempts: set[Attempt]) -> Iterator[tuple[Attempt, Scored]]:
        if split == "validation":
            yield from read_validated(self._folder, attempts)
            return
        for attempt in attempts:
            name = schema.predictions_file(attempt[0], split)
            table = read_trial_file(self._folder, name, ["label", "prediction", "probabilities"])
            if table is not None:
                yield attempt, Answers.of(table).scored()

    def _tried(self, metric: str, measure: Callable[[Scored], T], rows: Scored) -> T | None:
        try:
            return measure(rows)
        except ModelError as error:
            if metric in self._strict:
                raise
            if metric not in self._failed:
                tell(f"warning: {error}. Its figures are left out where it does.")
            self._failed.add(metric)
            return None

    def _note(self, key: _Key, name: str, value: object) -> None:
        if value is not None:
            self._known.setdefault(key, {})[name] = value
            self._unsaved.add(key)
