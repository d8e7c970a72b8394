"""One trial while it is fitted, alone or in a group."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from weakref import proxy

import numpy as np
import torch
from torch import Tensor

from models.errors import DivergedError, ModelError
from models.methods.on_prototypes import OnPrototypes
from models.methods.prototype import Prototype
from models.metrics.declared import metric_of
from models.metrics.own import key_of
from models.runtime import reseed
from models.settings.config import Config
from models.train.checkpoint import Progress
from models.train.classifier import Classifier
from models.train.optimizer import Optimizer
from models.train.readers import Inputs
from models.types import Predictions, Tested, TrialSpec

Part = str
"""A name in `Task.parts`."""
SharedInputs = dict[object, Inputs]
"""Frozen features on the device, for the trials that were given the very same rows."""


class Stage(IntEnum):
    """Each stage of a trial draws from a stream of its own."""

    BUILD = 0
    HEAD_FIRST = 1
    EPOCH = 2
    ACQUIRE = 3


class Member:
    """Builds and prepares the trial's model."""

    optimizer: Optimizer
    """Only while it takes steps."""

    def __init__(self, trial: TrialSpec, device: torch.device, shared: SharedInputs) -> None:
        assert isinstance(trial.config, Config)
        self.config, self.task, self.seed, self.hooks = trial.config, trial.task, trial.seed, trial.hooks
        values = self.config.values
        if self.config.needs_shots and not len(self.task.train.labels):
            raise ModelError(f"method {values['method']} needs training rows, and there are none")
        self.parts = self.task.parts
        self.metrics = list(trial.metrics)
        """Those that it measures beside the usual ones."""
        self.metric_errors: list[str] = []
        chooser = values.get("select_metric")
        if chooser and metric_of(chooser).on_request and chooser not in map(key_of, self.metrics):
            self.metrics.append(chooser)
        self.progress = Progress(values.get("micro_batch_size") or values.get("batch_size", 0))
        self.validation: dict[str, float] = {}
        """Its latest scores. Empty if there are no validation rows."""
        self.validated: Predictions | None = None
        """What those were measured on."""
        self.best_validated: Predictions | None = None
        self.pruned = False
        self.error: DivergedError | None = None
        self.fused = 1
        self._shared = shared
        self._own: SharedInputs = {}
        reseed(device, self.seed, Stage.BUILD)
        self.model = Classifier(self.config, self.task.labels, device)
        self.sample = _LazySample(self)
        self.model.prepare(self.sample)
        self.stream = torch.get_rng_state()

    @property
    def curves(self) -> list[dict[str, float]]:
        return self.progress.curves

    @property
    def goes_on(self) -> bool:
        return not (self.pruned or self.error)

    def reseed(self, stage: Stage, number: int) -> np.random.Generator:
        generator = reseed(self.model.device, self.seed, stage, number)
        self.stream.copy_(torch.get_rng_state())
        return generator

    def begin_steps(self, epochs: int, *, head_only: bool = False) -> None:
        # Under `train: all`, the training rows decide which word vectors are parameters.
        self.inputs("train")
        steps = epochs * math.ceil(len(self.task.train.labels) / self.config.settings.batch_size)
        self.optimizer = Optimizer(self.model, steps, head_only=head_only)

    @torch.no_grad()
    def solve(self) -> None:
        """Fits the prototypes to the features that the encoder gives now."""
        head = self.model.head
        assert isinstance(head, Prototype | OnPrototypes)
        self.sample = _LazySample(self)
        head.solve(self.sample, torch.tensor(self.task.train.labels, device=self.model.device))

    def has(self, part: Part) -> bool:
        return part in self.parts and len(self.parts[part].labels) > 0

    def inputs(self, part: Part) -> Inputs:
        rows = self.parts[part]
        # A user's head might change the features that it is prepared on.
        is_own = self.config.trains_encoder or (self.config.source and part in ("train", "pool"))
        # Scoring and the exact fits copy a block of rows at a time, so they need no copy of them all.
        in_blocks = part not in ("train", "pool") or (part == "train" and self.config.method.fit == "exact")
        borrows, reader = in_blocks and not is_own, self.model.reader
        kept, key = (self._own, part) if is_own else (self._shared, (id(rows), self.config.inputs, borrows))
        if key not in kept:
            kept[key] = reader.borrowed(rows) if borrows else reader.inputs(rows, training=part == "train")
        return kept[key]

    def note_validation(self, found: Tested) -> None:
        self.validation, self.validated = dict(found.scores), found.predictions
        self.check(found.scores)
        chooser = self.config.settings.select_metric
        if chooser and not self.error and not math.isfinite(found.scores[chooser]):
            cause = next(
                iter(self.metric_errors),
                f"{metric_of(chooser).title} is no finite number on the validation rows",
            )
            raise ModelError(f"no epoch can be chosen: {cause}")

    def check(self, figures: Mapping[str, float]) -> None:
        """Ends the trial if one of these is not a finite number. A requested metric may be undefined."""
        requested = set(map(key_of, self.metrics))
        for name, value in figures.items():
            if not math.isfinite(value) and self.error is None and name not in requested:
                self.error = DivergedError(
                    f"the model diverged: {name} is {value}; a lower learning rate may help"
                )


class _LazySample:
    """The `Sample` that a head is prepared on."""

    def __init__(self, member: Member) -> None:
        # Weak, so that a trial's memory is freed when it ends, and not by a later search for cycles.
        self._member = proxy(member)

    @cached_property
    def train(self) -> Tensor:
        return self._member.inputs("train").read()

    @cached_property
    def unlabelled(self) -> Tensor:
        features = self._member.inputs("pool").read() if self._member.has("pool") else self.train.clone()
        if not len(features):
            raise ModelError("these settings need unlabelled texts, but the training split gave none")
        return features

    def of(self, texts: Sequence[str]) -> Tensor:
        return self._member.model.reader.of(texts)
