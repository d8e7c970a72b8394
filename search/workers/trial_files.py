"""What a worker writes for a trial: its checkpoint, predictions, weights, sample of `h` and folder."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from models.types import Outcome, Task
from search.scheduling.best_seeds import BestSeeds
from search.store import schema
from search.store.predictions import as_column, prediction_table
from search.vocabulary import TrialsWithFiles, merit
from search.workers.backend import Rules, TrialInputs

SAMPLE_ROWS = 1000


class Files(Protocol):
    def local_path(self, name: str) -> Path | None:
        """None unless the output is a folder of this machine."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None: ...


class Trouble(BaseException):
    """A fault of the machine or the storage. It passes through a trial without failing it."""


def _merit(metric: str, outcome: Outcome) -> float:
    score = outcome.validation[metric]
    return merit(metric, score) if math.isfinite(score) else -math.inf


class TrialFiles:
    def __init__(self, files: Files, rules: Rules) -> None:
        self._files = files
        self._rules = rules

    def save_checkpoint(self, trial_id: str, content: bytes) -> None:
        self._write(schema.checkpoint_file(trial_id), content)

    def load_checkpoint(self, trial_id: str) -> bytes | None:
        name = schema.checkpoint_file(trial_id)
        try:
            return self._files.read(name)
        except OSError as error:
            raise Trouble(f"cannot read {name}: {error}") from error

    def working_folder(self, trial_id: str) -> Path | None:
        return self._files.local_path(schema.working_folder(trial_id))

    def keep_folder(self, trial_id: str, folder: Path) -> None:
        name = schema.kept_folder(trial_id)
        files = [path for path in folder.rglob("*") if path.is_file()]
        if files and (target := self._files.local_path(name)):
            shutil.rmtree(target, ignore_errors=True)  # An attempt that was killed before its record left it.
            target.parent.mkdir(exist_ok=True)
            folder.rename(target)
            return
        for path in files:
            self._write(f"{name}/{path.relative_to(folder).as_posix()}", path.read_bytes())

    def store(
        self,
        group: Sequence[TrialInputs],
        tasks: Sequence[Task],
        results: Sequence[Outcome | BaseException],
        keeper: BestSeeds,
        wrote: TrialsWithFiles,
    ) -> dict[int, Exception]:
        """Store a group's final trials, before their records, so that a record vouches for its files.

        Gives the errors, by the trial's position.
        """
        metric = self._rules.metric
        finals = [
            (_merit(metric, result), position, result, task.test)
            for position, (task, result) in enumerate(zip(tasks, results, strict=True))
            if isinstance(result, Outcome) and task.test is not None and task.tests
        ]
        errors = {}
        # The best come first, so that no model is written only to be beaten by the next.
        for found, position, outcome, test in sorted(finals, key=lambda final: -final[0]):
            trial_id, slots = group[position].record.trial_id, group[position].slots
            try:
                self._write_predictions(group[position], tasks[position], outcome)
                if any(keeper.would_be_best(slot, found) for slot in slots):
                    wrote.model.add(trial_id)
                    self._write_model(group[position], test.labels, outcome)
                    for slot in slots:
                        keeper.add(slot, found)
            except Exception as error:
                errors[position] = error
        return errors

    def _write_predictions(self, inputs: TrialInputs, task: Task, outcome: Outcome) -> None:
        target = inputs.config.target.of_classes(task.labels.names)
        for part in task.tests:
            labels, groups = task.parts[part].labels, inputs.test_groups.get(part)
            table = prediction_table(outcome, part, labels, groups, target)
            self._write(schema.predictions_file(inputs.record.trial_id, part), schema.to_parquet(table))

    def _write_model(self, inputs: TrialInputs, labels: NDArray[np.int64], outcome: Outcome) -> None:
        trial_id, config = inputs.record.trial_id, inputs.config
        if (h := outcome.predicted["test"].h) is not None and config.target.has_classes:
            # The pictures give each row one colour.
            plain = np.arange(len(labels)) if labels.ndim == 1 else np.flatnonzero(labels.sum(1) == 1)
            rows = plain[np.sort(np.random.default_rng(0).permutation(len(plain))[:SAMPLE_ROWS])]
            classes = labels[rows] if labels.ndim == 1 else labels[rows].argmax(1)
            table = pa.table([classes, as_column(h[rows])], names=schema.SAMPLE.names)
            self._write(schema.sample_file(trial_id), schema.to_parquet(table.cast(schema.SAMPLE)))
        # What a user's own `save` writes may be a pickle, and results hold none.
        if self._rules.keep_models and not (config.method.whole and config.source):
            self._write(schema.weights_file(trial_id), outcome.weights())

    def _write(self, name: str, content: bytes) -> None:
        try:
            self._files.write(name, content)
        except OSError as error:
            raise Trouble(f"cannot write {name}: {error}") from error
