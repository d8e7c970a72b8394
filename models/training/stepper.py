"""Epochs of gradient steps."""

import math
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.errors import ModelError
from models.methods.losses import classification
from models.training.classifier import Classifier
from models.training.evaluation import require_finite
from models.training.optimizer import Optimizer
from models.training.readers import Inputs


class Stepper:
    """Trains a model on fixed rows. No step waits for the device: losses are read once an epoch."""

    def __init__(
        self,
        model: Classifier,
        inputs: Inputs,
        labels: NDArray[np.int64],
        epochs: int,
        *,
        head_only: bool = False,
    ) -> None:
        values = model.config.values
        self._model, self._inputs, self._labels = model, inputs, labels
        self._batch, self._smoothing = values["batch_size"], values.get("label_smoothing", 0.0)
        self._steps_per_epoch = math.ceil(len(labels) / self._batch)
        self._terms = sorted(model.head.context.terms)
        self._weights = torch.tensor(
            [1.0, *(values[f"{t}_weight"] for t in self._terms)], device=model.device
        )
        self.micro_batch: int = values.get("micro_batch_size") or self._batch
        self.optimizer = Optimizer(model, epochs * self._steps_per_epoch, head_only=head_only)

    def epoch(self, number: int, generator: np.random.Generator) -> dict[str, float]:
        """Runs the epoch that follows `number` others. Gives the mean loss, and each term unweighted."""
        self._model.train()
        order = generator.permutation(len(self._labels))
        sums = torch.zeros_like(self._weights)
        for step, start in enumerate(range(0, len(order), self._batch), number * self._steps_per_epoch):
            rows = order[start : start + self._batch]
            sums.add_(self._gradients(rows), alpha=len(rows) / len(order))
            self.optimizer.step(step)
        self._model.eval()
        names = [f"loss_{term}" for term in ("classification", *self._terms)]
        losses = {"loss": float(sums @ self._weights), **dict(zip(names, sums.tolist(), strict=True))}
        require_finite(losses)
        return losses

    def _gradients(self, rows: NDArray[np.int64]) -> Tensor:
        """Sets one batch's gradients, in smaller parts each time that memory runs out."""
        while True:
            try:
                parts = [
                    rows[start : start + self.micro_batch] for start in range(0, len(rows), self.micro_batch)
                ]
                return reduce(torch.add, (self._backward(part, len(part) / len(rows)) for part in parts))
            except torch.OutOfMemoryError:
                if min(self.micro_batch, len(rows)) == 1:
                    raise
            # Outside the handler, whose traceback holds the failed attempt's tensors.
            self.micro_batch = math.ceil(min(self.micro_batch, len(rows)) / 2)
            self.optimizer.forget_gradients()
            torch.cuda.empty_cache()

    def _backward(self, rows: NDArray[np.int64], share: float) -> Tensor:
        model = self._model
        x = self._inputs.take(rows)
        labels = torch.from_numpy(self._labels[rows]).to(model.device, non_blocking=True)
        output = model.answer(x)
        own = model.head.losses(x, output, labels) if self._terms else {}
        for term in self._terms:
            if term not in own or own[term].ndim:
                raise ModelError(
                    f"{type(model.head).__name__}.losses must give a scalar for its term {term!r}"
                )
        loss = terms = classification(output.logits, labels, self._smoothing)
        if self._terms:
            terms = torch.stack([loss, *(own[term].float() for term in self._terms)])
            loss = terms @ self._weights
        if share < 1:
            loss, terms = loss * share, terms * share
        self.optimizer.backward(loss)
        return terms.detach()
