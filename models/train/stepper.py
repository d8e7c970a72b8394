"""Epochs of gradient steps."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import Variable

from models.errors import ModelError
from models.fusion.update import FusedUpdate
from models.runtime import free_memory, is_out_of_memory
from models.train.classifier import Classifier
from models.train.group import Group
from models.train.member import Stage


class Stepper:
    """Trains a group on its training rows. No step waits for the device: losses are read once an epoch."""

    main_term = "classification"

    def __init__(self, group: Group, *, head_only: bool = False) -> None:
        self._members, self._stack = group.members, group.stack
        self._stage = Stage.HEAD_FIRST if head_only else Stage.EPOCH
        self._optimizers = [member.optimizer for member in group.members]
        # This moves the parameters, so it comes before anything else is given them.
        serves = FusedUpdate.serves(self._stack, self._optimizers)
        self._fused = FusedUpdate(self._stack, self._optimizers) if serves else None
        self._inputs = group.first_features() if head_only else group.inputs("train")
        self._labels = np.stack([member.task.train.labels for member in group.members])
        values = [member.config.values for member in group.members]
        self._batch = values[0]["batch_size"]
        smoothing = [own.get("label_smoothing", 0.0) for own in values]
        self._smoothing = self._send(np.array(smoothing, np.float32)) if any(smoothing) else None
        self._row_weights, self._target = None, self._stack.first.config.target
        if self._stack.first.config.settings.class_weight == "balanced":
            like = torch.empty(len(values), self._stack.first.head.context.classes, self._labels.shape[1])
            indicators = self._target.indicators(torch.from_numpy(self._labels), like)
            self._row_weights = self._target.balanced_weights(indicators).numpy()
        # A term that a trial drops has no weight among its settings.
        terms = self._stack.terms
        self._weights = np.array(
            [[1.0, *(own.get(f"{term}_weight", 0.0) for term in terms)] for own in values]
        )
        self._seeds: dict[tuple[float, ...], Tensor] = {}

    def _send(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self._stack.device, non_blocking=True)

    def epoch(self, done: Sequence[int]) -> list[dict[str, float]]:
        """Runs each trial's epoch after so many others. Gives its mean loss, and each term unweighted.

        The models are left in training mode.
        """
        self._stack.train(True)
        count = self._labels.shape[1]
        # The streams of a head's first fit are numbered from 0, and those of the epochs from 1.
        first = int(self._stage == Stage.EPOCH)
        generators = (m.reseed(self._stage, first + n) for m, n in zip(self._members, done, strict=True))
        orders = np.stack([self._order(trial, generator) for trial, generator in enumerate(generators)])
        batches = [orders[:, start : start + self._batch] for start in range(0, count, self._batch)]
        terms = []
        for step, rows in enumerate(batches):
            terms.append(self._gradients(rows))
            self._update([number * len(batches) + step for number in done])
        self._stack.check_unchanged()
        return self._losses(torch.stack(terms).cpu().numpy(), [rows.shape[1] / count for rows in batches])

    def _order(self, trial: int, generator: np.random.Generator) -> NDArray[np.int64]:
        return generator.permutation(self._labels.shape[1])

    @np.errstate(all="ignore")  # The caller reports a trial that diverged.
    def _losses(self, by_step: NDArray[np.float32], shares: Sequence[float]) -> list[dict[str, float]]:
        # A running sum, whose order is the same for any number of trials.
        means = np.cumsum(by_step * np.array(shares)[:, None, None], 0)[-1]
        found = []
        for member, own, weights in zip(self._members, means.tolist(), self._weights.tolist(), strict=True):
            kept = {self.main_term, *member.model.head.context.terms}
            named = zip((self.main_term, *self._stack.terms), own, weights, strict=True)
            terms = {f"loss_{term}": (value, weight) for term, value, weight in named if term in kept}
            total = sum(value * weight for value, weight in terms.values())
            found.append({"loss": total, **{name: value for name, (value, _) in terms.items()}})
        return found

    def _gradients(self, rows: NDArray[np.int64]) -> Tensor:
        """Sets one batch's gradients. A lone trial takes it in smaller parts whenever memory runs out."""
        progress, size = self._members[0].progress, rows.shape[1]
        while True:
            try:
                parts = [
                    rows[:, at : at + progress.micro_batch] for at in range(0, size, progress.micro_batch)
                ]
                return reduce(torch.add, (self._backward(part, part.shape[1] / size) for part in parts))
            except Exception as error:
                if (
                    not is_out_of_memory(error)
                    or len(self._stack) > 1
                    or min(progress.micro_batch, size) == 1
                ):
                    raise
            # Outside the handler, whose traceback holds the failed attempt's tensors.
            progress.micro_batch = math.ceil(min(progress.micro_batch, size) / 2)
            self._take_gradients()
            free_memory(self._stack.device)

    def _backward(self, rows: NDArray[np.int64], share: float) -> Tensor:
        """Gives the terms, [trials, terms], times this share of the batch."""
        x = self._inputs.take(rows, self._stack.streams)
        places = np.arange(len(rows))[:, None], rows
        labels = self._send(self._labels[places])
        weights = None if self._row_weights is None else self._send(self._row_weights[places])
        logits, *own = self._stack.call(_logits_and_terms, x, labels)
        has_own = self._stack.first.config.method.has_own_loss
        loss = own.pop(0) if has_own else self._target.loss(logits, labels, self._smoothing, weights)
        terms = torch.stack([loss, *own], 1) if own else loss[:, None]
        seed = self._seed(tuple(share * optimizer.scale for optimizer in self._optimizers))
        # `terms.backward(seed)` without its check of shapes, whose imports take a worker half a second.
        Variable._execution_engine.run_backward((terms,), (seed,), False, False, (), True, True)
        return terms.detach() * share if share < 1 else terms.detach()

    def _seed(self, factors: tuple[float, ...]) -> Tensor:
        """The gradient of each trial's loss by its terms."""
        if factors not in self._seeds:
            self._seeds[factors] = self._send((self._weights * np.array(factors)[:, None]).astype(np.float32))
        return self._seeds[factors]

    def _take_gradients(self) -> dict[str, Tensor]:
        gradients = {}
        for each in self._optimizers[0].trained:
            tensor = self._stack.tensors.get(each.name, each.parameter)
            if tensor.grad is not None:
                gradients[each.name], tensor.grad = tensor.grad, None
        return gradients

    def _update(self, numbers: Sequence[int]) -> None:
        gradients = self._take_gradients()
        if len(self._stack) == 1:
            self._optimizers[0].step(numbers[0], gradients)
            return
        is_whole = len(gradients) == len(self._optimizers[0].trained)
        if not (self._fused and is_whole and self._fused.step(numbers, gradients)):
            by_trial = zip(*(gradient.unbind() for gradient in gradients.values()), strict=True)
            for optimizer, number, own in zip(self._optimizers, numbers, by_trial, strict=True):
                optimizer.step(number, dict(zip(gradients, own, strict=True)))


def _logits_and_terms(model: Classifier, x: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    output = model.answer(x)
    terms = [Stepper.main_term] * model.config.method.has_own_loss + sorted(model.head.context.terms)
    own = model.head.losses(x, output, labels) if terms else {}
    for term in terms:
        if term not in own or own[term].ndim:
            raise ModelError(f"{type(model.head).__name__}.losses must give a scalar for its term {term!r}")
    return output.logits, *(own[term].float() for term in terms)
