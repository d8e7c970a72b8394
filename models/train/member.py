"""One trial while it is trained, alone or in a stack."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import cast
from weakref import proxy

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from models.encoders.encoding import encode
from models.errors import DivergedError, ModelError
from models.methods.prototype import Prototype
from models.metrics.declared import metric_of
from models.metrics.own import key_of
from models.metrics.sums import Array
from models.settings.config import Config
from models.streams import Stream
from models.targets.number import UNITS, units_of
from models.train.model import Classifier, Inputs, Model, on_the_cpu
from models.train.stack import Stack
from models.train.whole import WholeModel
from models.types import Outcome, Rows, TrialSpec

SharedInputs = dict[object, Inputs]
"""For the trials that were given the very same rows."""
_TRAINING_FOR_SAVING = 10
"""Seconds of the one for each second of the other."""


class Stage(IntEnum):
    """Each draws from streams of its own."""

    BUILD = 0
    HEAD = 1
    """Epochs of the head alone, before or after those of the encoder."""
    EPOCHS = 2
    ACQUIRE = 3
    SCORE = 4


class Member:
    """Builds and prepares the trial's model, and gathers its outcome."""

    stage: Stage
    epochs: int
    done: int
    """Of the stage's epochs."""
    state: dict[str, Tensor]
    """The optimiser's."""

    def __init__(self, trial: TrialSpec, device: torch.device, shared: SharedInputs) -> None:
        self.trial, self.config, self.parts = trial, trial.config, trial.task.parts
        config, task, self._shared = trial.config, trial.task, shared
        if config.needs_shots and not len(task.train.labels):
            raise ModelError(f"method {config.settings.method} needs training rows, and there are none")
        self.metrics = list(trial.metrics)
        """Those that it measures beside the usual ones."""
        chooser = config.settings.select_metric
        if chooser and metric_of(chooser).on_request and chooser not in map(key_of, self.metrics):
            self.metrics.append(chooser)
        self.error: DivergedError | None = None
        self.sample = _LazySample(self)
        self._own: SharedInputs = {}
        self._best: dict[str, Tensor] = {}
        self.model: Model
        if isinstance(config, Config):
            with Stream(device, trial.seed, Stage.BUILD).drawing():
                self.model = Classifier(config, task.labels, device, task.train.texts)
                if UNITS in self.model.calibration:
                    self.model.calibration[UNITS] = torch.from_numpy(units_of(task.train.labels))
                self.model.prepare(self.sample)
        else:
            self.model = WholeModel.build(config, task.labels, trial.seed, device)
        self.outcome = Outcome(self.model.weights, len(task.train.labels) * config.uses_labels)

    @property
    def train_labels(self) -> Array:
        """As its head gets them."""
        return self.model.target.learned(self.parts["train"].labels, self.model.calibration)

    @property
    def goes_on(self) -> bool:
        return not (self.outcome.pruned or self.error)

    @property
    def has_epochs_left(self) -> bool:
        return self.goes_on and self.done < self.epochs

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(self.count("train") / self.config.settings.batch_size)

    def count(self, part: str) -> int:
        """The rows of a name in `Task.parts`."""
        return len(self.parts[part].labels) if part in self.parts else 0

    def stream(self, *path: int) -> Stream:
        return Stream(self.model.device, self.trial.seed, *path)

    def inputs(self, part: str) -> Inputs:
        rows, config = self.parts[part], self.config
        # A user's head might change the features that it is prepared on.
        is_own = config.method.whole or (config.source and part in ("train", "pool"))
        # Scoring and the exact fits copy a block of rows at a time, so they need no copy of them all.
        in_blocks = part not in ("train", "pool") or (part == "train" and config.method.fit == "exact")
        borrows = in_blocks and not is_own
        kept, key = (self._own, part) if is_own else (self._shared, (id(rows), config.inputs, borrows))
        if key not in kept:
            kept[key] = self.model.inputs(rows, borrows=borrows)
        return kept[key]

    def forget_answers(self) -> None:
        """A whole model's, which change as it is fitted."""
        self._own.clear()
        self.outcome.scores.clear()
        self.outcome.predicted.clear()

    @torch.no_grad()
    def solve(self) -> None:
        """Fits the prototypes to the features that the encoder gives now."""
        self.sample = _LazySample(self)
        cast(Prototype, self.model.head).solve(self.sample, self.sample.labels)

    def check(self, figures: Mapping[str, float]) -> None:
        """Ends the trial if one of these is not a finite number. A requested metric may be undefined."""
        requested = set(map(key_of, self.metrics))
        for name, value in figures.items():
            if not math.isfinite(value) and self.error is None and name not in requested:
                advice = "a lower learning rate may help"
                self.error = DivergedError(f"the model diverged: {name} is {value}; {advice}")

    def begin(self, stage: Stage) -> None:
        """Makes it ready for a stage of epochs, from its checkpoint if it has one."""
        settings, hooks = self.config.settings, self.trial.hooks
        self.stage, self.done, self.state = stage, 0, {}
        self.saves_at = time.monotonic() + hooks.checkpoint_seconds
        self.epochs = settings.head_epochs if stage == Stage.HEAD else settings.epochs
        if stage == Stage.EPOCHS and hooks.load_checkpoint and (content := hooks.load_checkpoint()):
            self._resume(content)
            for number, epoch in enumerate(self.outcome.curves, 1) if hooks.recall else ():
                scores = {name[4:]: score for name, score in epoch.items() if name.startswith("val_")}
                hooks.recall(number, scores)  # type: ignore[misc]

    def needs_scores(self) -> bool:
        """Of the validation rows, after the epoch that it has just done."""
        settings = self.config.settings
        is_judged = settings.select_epoch == "best" or self.trial.hooks.should_stop is not None
        return self.goes_on and (is_judged or settings.score_epochs or self.done == self.epochs)

    def end_epoch(self) -> None:
        """Keeps its weights if they are the best, and asks whether it is pruned."""
        hooks = self.trial.hooks
        if not self.has_epochs_left:
            return
        if self._best_epoch() == self.done:
            self._best = cast(Classifier, self.model).snapshot()
        self.outcome.pruned = bool(
            hooks.should_stop and hooks.should_stop(self.done, self.outcome.validation)
        )

    def leave(self, others_stay: bool) -> None:
        """After its last epoch. It takes its best weights, and keeps nothing of its stack in memory."""
        self.state, best = {}, self._best_epoch() if self.goes_on and self.stage == Stage.EPOCHS else None
        if best not in (None, self.done):
            cast(Classifier, self.model).restore(self._best)
            self.sample = _LazySample(self)
        elif others_stay:
            for tensor in self.model.learned.values():
                tensor.data = tensor.data.clone()
        if best and (best != self.done or self.config.method.epistemic):
            del self.outcome.scores["validation"]  # They are another epoch's, or rough.
        self._best = {}

    def _best_epoch(self) -> int | None:
        """The first with the best score, counted from 1. None if no epoch is chosen."""
        metric = self.config.settings.select_metric
        if not metric or not self.count("validation"):
            return None
        scores = np.array([epoch[f"val_{metric}"] for epoch in self.outcome.curves])
        if not np.isfinite(scores[-1]):
            undefined = f"{metric_of(metric).title} is no finite number on the validation rows"
            raise ModelError(f"no epoch can be chosen: {next(iter(self.outcome.metric_errors), undefined)}")
        return 1 + int(scores.argmax() if metric_of(metric).maximize else scores.argmin())

    def checkpoint(self) -> bytes:
        model = cast(Classifier, self.model).snapshot()
        sections = {"model": model, "optimizer": on_the_cpu(self.state), "best": self._best}
        tensors = {
            f"{section}/{name}": each for section, own in sections.items() for name, each in own.items()
        }
        tensors["curves"] = torch.frombuffer(
            bytearray(json.dumps(self.outcome.curves), "utf-8"), dtype=torch.uint8
        )
        return safetensors.torch.save(tensors)

    def _resume(self, content: bytes) -> None:
        tensors, model = safetensors.torch.load(content), dict[str, Tensor]()
        self.outcome.curves = json.loads(tensors.pop("curves").numpy().tobytes())
        self.done = len(self.outcome.curves)
        sections = {"model": model, "optimizer": self.state, "best": self._best}
        for key, tensor in tensors.items():
            section, _, name = key.partition("/")
            sections[section][name] = tensor
        cast(Classifier, self.model).restore(model)


def save_checkpoints(members: Sequence[Member]) -> None:
    """Of those that are due. Where many are slow to write, the next wait longer."""
    start = time.monotonic()
    due = [member for member in members if member.has_epochs_left and member.saves_at <= start]
    for member in due:
        if save := member.trial.hooks.save_checkpoint:
            save(member.checkpoint())
    now = time.monotonic()
    for member in due:
        usual = member.trial.hooks.checkpoint_seconds
        member.saves_at = now + max(usual, min(_TRAINING_FOR_SAVING * (now - start), len(due) * usual))


class _LazySample:
    """The `Sample` that a head is prepared on."""

    def __init__(self, member: Member) -> None:
        # Weak, so that a trial's memory is freed when it ends, and not by a later search for cycles.
        self._member = proxy(member)

    @cached_property
    def train(self) -> Tensor:
        return self._read(self._member.inputs("train"))

    @property
    def labels(self) -> Tensor:
        return torch.tensor(self._member.train_labels, device=self._member.model.device)

    @cached_property
    def unlabelled(self) -> Tensor:
        features = (
            self._read(self._member.inputs("pool")) if self._member.count("pool") else self.train.clone()
        )
        if not len(features):
            raise ModelError("these settings need unlabelled texts, but the training split gave none")
        return features

    def of(self, texts: Sequence[str]) -> Tensor:
        model = self._member.model
        features = {
            each.key: _encode_once(each, tuple(texts), str(model.device)) for each in model.config.recipes
        }
        return self._read(model.inputs(Rows(texts, np.zeros(len(texts), np.int64), features=features)))

    def _read(self, inputs: Inputs) -> Tensor:
        return (
            inputs if isinstance(inputs, Tensor) else Stack([self._member.model]).joined([inputs]).read()[0]
        )


_encode_once = lru_cache(maxsize=64)(encode)
