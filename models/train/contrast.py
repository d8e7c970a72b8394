"""Epochs that train the encoder alone, to bring the texts of a class together and to its name."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.methods.losses import contrastive
from models.methods.prototype import class_names
from models.train.group import Group
from models.train.readers import LoneInputs
from models.train.stepper import Stepper
from models.types import Rows


def in_pairs(labels: NDArray[np.int64], generator: np.random.Generator) -> NDArray[np.int64]:
    """A random order in which rows come two of a class at a time, so that each has a partner in its batch.

    The rows that are left over from classes of an odd size are paired with each other.
    """
    order = generator.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    counts = np.bincount(labels)
    odd = (np.cumsum(counts) - 1)[counts % 2 == 1]
    order = np.concatenate([np.delete(order, odd), generator.permutation(order[odd])])
    even = len(order) - len(order) % 2
    return np.concatenate([generator.permutation(order[:even].reshape(-1, 2)).ravel(), order[even:]])


class ContrastiveStepper(Stepper):
    """For one trial. After FastFit (arXiv 2404.12365), a batch also holds its classes' names."""

    main_term = "contrastive"

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        [member] = group.members
        train, values = member.task.train, member.config.values
        names, classes = class_names(member.task.labels) if values["name_weight"] else ([], [])
        self._temperature = values["contrast_temperature"]
        self._named = np.array(classes, np.int64)
        self._classes = np.arange(len(member.task.labels.names))
        has_several = member.config.target.has_several
        marks = self._named[:, None] == self._classes if has_several else self._named
        self._every_label = np.concatenate([train.labels, marks])
        self._names = np.arange(len(train.labels), len(self._every_label))
        self._inputs = LoneInputs(member.model.reader.inputs(Rows([*train.texts, *names], self._every_label)))

    def _order(self, trial: int, generator: np.random.Generator) -> NDArray[np.int64]:
        labels = self._labels[trial]
        if labels.ndim == 2:  # In each epoch, a row stands for one of its labels.
            labels = (labels * generator.uniform(1, 2, labels.shape)).argmax(1)
        return in_pairs(labels, generator)

    def _gradients(self, rows: NDArray[np.int64]) -> Tensor:
        """Always in one part, since each row's loss depends on all the others."""
        labels = self._every_label[rows[0]]
        names = self._names[
            np.isin(self._named, self._classes[labels.any(0)] if labels.ndim == 2 else labels)
        ]
        batch = np.concatenate([rows[0], names])
        x = self._inputs.take(batch[None], self._stack.streams)[0]
        loss = contrastive(x.flatten(1), self._send(self._every_label[batch]), self._temperature)
        torch.autograd.backward(loss * self._optimizers[0].scale)
        return loss.detach().view(1, 1)
