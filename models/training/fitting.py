"""Fits one model: preparation, the head's first fit, then epochs with their scores and checkpoints."""

import time
from dataclasses import dataclass, replace
from enum import IntEnum

import torch

from models.errors import ModelError
from models.metrics.declared import METRICS, SCORES
from models.runtime import reseed
from models.settings.config import Config
from models.training import checkpoint
from models.training.checkpoint import Progress
from models.training.classifier import Classifier, LazySample
from models.training.evaluation import answer, evaluate
from models.training.frequencies import frequency_shift
from models.training.readers import FrozenInputs, Inputs
from models.training.stepper import Stepper
from models.types import Hooks, Rows, Task


class Stage(IntEnum):
    """Each stage of a trial draws from a stream of its own."""

    BUILD = 0
    HEAD_FIRST = 1
    EPOCH = 2
    ACQUIRE = 3


@dataclass(frozen=True)
class Fit:
    model: Classifier
    validation: dict[str, float]
    """Empty if there are no validation rows."""
    curves: list[dict[str, float]]
    pruned: bool = False


def fit(config: Config, task: Task, seed: int, device: torch.device, hooks: Hooks) -> Fit:
    if config.uses_labels and not len(task.train.labels):
        raise ModelError(f"method {config.values['method']} needs training rows, and there are none")
    reseed(seed, Stage.BUILD)
    model = Classifier(config, task.labels, device)
    sample = LazySample(model.reader, task)
    model.prepare(sample)
    if config.uses_labels and config.values.get("head_first", not config.epochs):
        _fit_head(model, sample.train, task.train, seed)
    validation = _Validation(model, task.validation)
    if config.epochs:
        fitted = _run_epochs(model, sample.train_inputs, task.train, validation, seed, hooks)
    else:
        fitted = Fit(model, validation.scores(), [])
    if model.shift is None or fitted.pruned or not task.pool or not len(task.pool.labels):
        return fitted
    probabilities = answer(model, model.reader.inputs(task.pool).read()).probabilities
    model.shift.copy_(frequency_shift(torch.from_numpy(probabilities), torch.tensor(task.train.labels)))
    return replace(fitted, validation=validation.scores(reread=config.values.get("select_epoch") == "best"))


def _fit_head(model: Classifier, x: torch.Tensor, rows: Rows, seed: int) -> None:
    if model.config.method.fit == "exact":
        with torch.no_grad():
            model.head.fit(x, torch.tensor(rows.labels, device=model.device))
        return
    epochs = model.config.values["head_epochs"]
    stepper = Stepper(model, FrozenInputs(x), rows.labels, epochs, head_only=True)
    for epoch in range(epochs):
        stepper.epoch(epoch, reseed(seed, Stage.HEAD_FIRST, epoch))


class _Validation:
    def __init__(self, model: Classifier, rows: Rows) -> None:
        self._model, self._rows = model, rows
        self._inputs = model.reader.inputs(rows)
        self._features: torch.Tensor | None = None

    def scores(self, *, rough: bool = False, reread: bool = True) -> dict[str, float]:
        """Without `reread`, the reader must be as it was for the last scores."""
        if not len(self._rows.labels):
            return {}
        if reread or self._features is None:
            self._features = self._inputs.read()
        return evaluate(self._model, self._features, self._rows, rough=rough).scores


def _run_epochs(
    model: Classifier, inputs: Inputs, rows: Rows, validation: _Validation, seed: int, hooks: Hooks
) -> Fit:
    values, epochs = model.config.values, model.config.epochs
    selects = values["select_epoch"] == "best"
    stepper = Stepper(model, inputs, rows.labels, epochs)
    saved = hooks.load_checkpoint() if hooks.load_checkpoint else None
    progress = checkpoint.unpack(saved, model, stepper.optimizer) if saved else Progress(stepper.micro_batch)
    del saved
    stepper.micro_batch = progress.micro_batch
    saved_at = time.monotonic()
    scores: dict[str, float] = {}

    for epoch in range(len(progress.curves) + 1, epochs + 1):
        losses = stepper.epoch(epoch - 1, reseed(seed, Stage.EPOCH, epoch))
        last = epoch == epochs
        if last or selects or values["score_epochs"] or hooks.should_stop:
            scores = validation.scores(rough=selects or not last)
        progress.curves.append({"epoch": epoch, **losses, **{f"val_{name}": s for name, s in scores.items()}})
        if selects and scores and _is_best(progress, values["select_metric"]):
            progress.best_epoch, progress.best = epoch, {} if last else model.snapshot()
        if last:
            break
        if hooks.should_stop and hooks.should_stop(epoch, scores):
            return Fit(model, scores, progress.curves, pruned=True)
        if hooks.save_checkpoint and time.monotonic() - saved_at >= hooks.checkpoint_seconds:
            progress.micro_batch = stepper.micro_batch
            hooks.save_checkpoint(checkpoint.pack(model, stepper.optimizer, progress))
            saved_at = time.monotonic()

    if progress.best:
        model.restore(progress.best)
    if progress.best_epoch:
        kept = progress.curves[progress.best_epoch - 1]
        scores = validation.scores() if "eval_indices" in values else {n: kept[f"val_{n}"] for n in SCORES}
    return Fit(model, scores, progress.curves)


def _is_best(progress: Progress, metric: str) -> bool:
    """Whether the newest epoch beats all before it."""
    if not progress.best_epoch:
        return True
    newest, best = (progress.curves[place][f"val_{metric}"] for place in (-1, progress.best_epoch - 1))
    return newest > best if METRICS[metric].maximize else newest < best
