"""Runs jobs, in a Ray actor or in the driver's own process."""

import json
import math
import os
import shutil
import socket
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import torch

import models
from models.types import Hooks, Outcome, Rows, Task
from search.running.jobs import Encode, Job, Order, Report, Rules
from search.running.limits import TimedOut, time_limit
from search.store import schema
from search.store.records import Record
from search.tuning.standing import merit

SAMPLE_ROWS = 1000
REPORT_EVERY = 1.0
"""Seconds after which a worker reports, and leaves the rest of its job for later."""

Placed = TypeVar("Placed", models.Config, models.FeatureRecipe)


class Files(Protocol):
    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None: ...


class _Trouble(BaseException):
    """A fault of the machine or the storage. It passes through a trial without failing it."""


def device_for(gpus: float) -> str:
    """A trial that was given no GPU can still see them all, and one of Ray's GPUs may be merely logical."""
    return "cuda" if gpus and torch.cuda.is_available() else "cpu"


def train(config: models.Config, task: Task, seed: int, device: str, threads: int, hooks: Hooks) -> Outcome:
    # A head on cached features is too small to gain from threads, and with one its result
    # does not depend on the number of workers.
    torch.set_num_threads(threads if config.trains_encoder else 1)
    return models.run_trial(config, task, seed=seed, device=device, hooks=hooks)


class Worker:
    def __init__(
        self,
        rules: Rules,
        files: Files,
        fetch_rows: Callable[[Any], Rows],
        fetch_encoder: Callable[[Any], str | None] = lambda encoder: None,
        gpu_ids: str | None = None,
        is_own_process: bool = False,
    ) -> None:
        """`fetch_encoder` gives the folder of this machine's copy of a local encoder, if it needs one."""
        self._rules = rules
        self._files = files
        self._rows = lru_cache(32)(lambda block: fetch_rows(block.handle))
        self._fetch_encoder = fetch_encoder
        self._gpu_ids = gpu_ids
        self._is_own_process = is_own_process
        self._device = device_for(rules.gpus)

    def run(self, job: Job) -> Report:
        report, start = Report(), time.monotonic()
        try:
            self._check_device()
            if isinstance(job, Encode):
                report.features = self._encode(job)
                return report
            for order in job.orders:
                report.records.append(self._attempt(order, report))
                report.is_last = report.records[-1].status == "failed" and self._has_lost_its_gpu()
                if report.is_last or time.monotonic() - start > REPORT_EVERY:
                    break
        except _Trouble as trouble:
            report.trouble = str(trouble)
        return report

    def _check_device(self) -> None:
        if self._rules.gpus and self._device == "cpu" and shutil.which("nvidia-smi"):
            raise _Trouble(
                f"torch {torch.__version__} cannot use the GPUs of {socket.gethostname()}: install a build "
                "that suits their driver, or run on CPUs with --gpus-per-trial 0"
            )

    def _has_lost_its_gpu(self) -> bool:
        """After some errors, such as a failed assertion in a kernel, CUDA refuses all else in the process."""
        try:
            if self._device == "cuda":
                torch.cuda.synchronize()
        except RuntimeError as error:
            if not self._is_own_process:
                raise _Trouble(f"a trial left the GPU unusable: {_describe(error)}") from error
            return True
        return False

    def _encode(self, job: Encode) -> Any:
        torch.set_num_threads(self._rules.threads)
        try:
            return models.encode(self._placed(job.recipe), job.texts, self._device)
        except Exception as error:
            raise _Trouble(f"cannot encode with {job.recipe.encoder.name}: {_describe(error)}") from error

    def _placed(self, placed: Placed) -> Placed:
        folder = placed.encoder.folder and self._fetch_encoder(placed.encoder)
        return placed.with_encoder_folder(folder) if folder else placed

    def _attempt(self, order: Order, report: Report) -> Record:
        config, hooks = self._placed(order.config), self._hooks(order, report)
        task = Task(order.labels, **{part: self._rows(block) for part, block in order.blocks.items()})
        start = time.perf_counter()
        fields: dict[str, Any]
        try:
            with time_limit(self._rules.timeout, may_exit=self._is_own_process):
                outcome = train(config, task, order.seed, self._device, self._rules.threads, hooks)
            fields = _fields(outcome) | {"validation_labels": len(task.validation.labels)}
            self._store(order, task, outcome)
        except TimedOut:
            fields = {"error": self._rules.timeout_message}
        except (Exception, SystemExit) as error:
            fields = {"error": _describe(error), "traceback": traceback.format_exc()}
        return replace(
            order.record,
            **fields,
            seconds=time.perf_counter() - start,
            ended=time.time(),
            host=socket.gethostname(),
            pid=os.getpid(),
            device=self._device,
            gpus=self._rules.gpus,
            gpu_ids=self._gpu_ids,
            threads=torch.get_num_threads(),
        )

    def _hooks(self, order: Order, report: Report) -> Hooks:
        name, metric = schema.checkpoint_file(order.record.trial_id), self._rules.metric
        best = -math.inf

        def should_stop(epochs: int, scores: Mapping[str, float]) -> bool:
            nonlocal best
            best = max(best, merit(metric, scores[metric])) if metric in scores else math.inf
            return best < (order.cutoffs or {}).get(epochs, -math.inf)

        def save(content: bytes) -> None:
            report.checkpointed.add(order.record.trial_id)
            self._write(name, content)

        def load() -> bytes | None:
            try:
                return self._files.read(name)
            except OSError as error:
                raise _Trouble(f"cannot read {name}: {error}") from error

        return Hooks(
            should_stop=None if order.cutoffs is None else should_stop,
            load_checkpoint=load if order.may_resume else None,
            save_checkpoint=save,
            checkpoint_seconds=self._rules.checkpoint_every,
        )

    def _store(self, order: Order, task: Task, outcome: Outcome) -> None:
        """Written before the record, so that a record vouches for its files."""
        if task.test is None or outcome.predictions is None:
            return
        trial_id, labels, answers = order.record.trial_id, task.test.labels, outcome.predictions
        columns = [labels, answers.probabilities.argmax(1), _lists(answers.probabilities), answers.joint_nll]
        self._write_table(schema.predictions_file(trial_id), columns, schema.PREDICTION)
        if merit(self._rules.metric, outcome.validation[self._rules.metric]) >= order.merit_to_keep:
            if outcome.h is not None:
                rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:SAMPLE_ROWS])
                sample = [labels[rows], _lists(outcome.h[rows])]
                self._write_table(schema.sample_file(trial_id), sample, schema.SAMPLE)
            if self._rules.keep_models:
                self._write(schema.weights_file(trial_id), outcome.weights())

    def _write_table(self, name: str, columns: list[Any], layout: pa.Schema) -> None:
        self._write(name, schema.to_parquet(pa.table(columns, names=layout.names).cast(layout)))

    def _write(self, name: str, content: bytes) -> None:
        try:
            self._files.write(name, content)
        except OSError as error:
            raise _Trouble(f"cannot write {name}: {error}") from error


def _fields(outcome: Outcome) -> dict[str, Any]:
    for name, score in outcome.validation.items():
        if not math.isfinite(score):
            raise FloatingPointError(f"it diverged: its validation {name} is {score}")
    return {
        "status": "pruned" if outcome.pruned else "ok",
        "validation": dict(outcome.validation),
        "test": dict(outcome.test),
        "curves": json.dumps([dict(epoch) for epoch in outcome.curves]),
        "epochs_run": outcome.epochs_run,
        "train_labels": outcome.labels_used,
    }


def _lists(matrix: Any) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]
