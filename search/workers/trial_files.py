"""The files that a worker writes for a trial: its checkpoint, predictions, weights and sample of `h`."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from models.types import Outcome, Task
from search.scheduling.ended import merit
from search.store import schema
from search.vocabulary import ModelKeeper, Rules, TrialInputs, TrialsWithFiles

SAMPLE_ROWS = 1000


class Files(Protocol):
    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None: ...


class Trouble(BaseException):
    """A fault of the machine or the storage. It passes through a trial without failing it."""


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

    def store(
        self,
        group: Sequence[TrialInputs],
        tasks: Sequence[Task],
        results: Sequence[Outcome | BaseException],
        keeper: ModelKeeper,
        wrote: TrialsWithFiles,
    ) -> dict[int, Exception]:
        """Store a group's final trials, before their records, so that a record vouches for its files.

        Gives the errors, by the trial's position.
        """
        metric = self._rules.metric
        finals = [
            (merit(metric, result.validation[metric]), position, result, task.test)
            for position, (task, result) in enumerate(zip(tasks, results, strict=True))
            if isinstance(result, Outcome) and task.test is not None
        ]
        errors = {}
        # The best come first, so that no model is written only to be beaten by the next.
        for found, position, outcome, test in sorted(finals, key=lambda final: -final[0]):
            trial_id, slots = group[position].record.trial_id, group[position].slots
            try:
                self._write_predictions(trial_id, test.labels, outcome)
                if any(keeper.would_be_best(slot, found) for slot in slots):
                    wrote.model.add(trial_id)
                    self._write_model(trial_id, test.labels, outcome)
                    for slot in slots:
                        keeper.add(slot, found)
            except Exception as error:
                errors[position] = error
        return errors

    def _write_predictions(self, trial_id: str, labels: Any, outcome: Outcome) -> None:
        if outcome.predictions and outcome.answers:
            parts = list(filter(None, [outcome.answers, outcome.unknown_answers]))
            prediction, probabilities, *doubts = (
                np.concatenate([getattr(part, name) for part in parts])
                for name in ("prediction", "probabilities", "total", "epistemic", "novelty")
            )
            unknown = len(prediction) - len(labels)
            columns = [
                np.append(labels, np.full(unknown, schema.UNKNOWN)),
                prediction,
                _lists(probabilities),
                pa.chunked_array([outcome.predictions.joint_nll, pa.nulls(unknown, pa.float32())]),
                *doubts,
            ]
            self._write_table(schema.predictions_file(trial_id), columns, schema.PREDICTION)

    def _write_model(self, trial_id: str, labels: Any, outcome: Outcome) -> None:
        if outcome.h is not None:
            rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:SAMPLE_ROWS])
            self._write_table(
                schema.sample_file(trial_id), [labels[rows], _lists(outcome.h[rows])], schema.SAMPLE
            )
        if self._rules.keep_models:
            self._write(schema.weights_file(trial_id), outcome.weights())

    def _write_table(self, name: str, columns: list[Any], layout: pa.Schema) -> None:
        self._write(name, schema.to_parquet(pa.table(columns, names=layout.names).cast(layout)))

    def _write(self, name: str, content: bytes) -> None:
        try:
            self._files.write(name, content)
        except OSError as error:
            raise Trouble(f"cannot write {name}: {error}") from error


def _lists(matrix: Any) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])
