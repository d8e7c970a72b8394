"""Which training rows each step of an epoch takes. Their labels go to the device once an epoch."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.methods.prototype import class_names
from models.runtime import sent
from models.streams import Stream
from models.train.features import Chosen
from models.train.member import Member
from models.types import Rows

CONTRASTED = "contrasted"
"""The part of a task that `ContrastedBatches` adds: the training rows, then the classes' names."""


class Part(NamedTuple):
    """The rows that go through the model at once: a step's, or a micro-batch of them."""

    rows: Chosen
    labels: Tensor
    weights: Tensor | None
    of_step: float
    of_epoch: float
    """Its shares of the rows."""
    ends_step: bool


class Batches:
    def __init__(self, members: Sequence[Member]) -> None:
        config, self._device = members[0].config, members[0].model.device
        self._labels = np.stack([member.train_labels for member in members])
        self._size, self._micro = config.settings.batch_size, config.settings.micro_batch_size
        self._weights = None
        if config.settings.class_weight == "balanced":
            like = torch.empty(len(members), len(members[0].model.labels.names), self._labels.shape[1])
            indicators = config.target.indicators(torch.from_numpy(self._labels), like)
            self._weights = config.target.balanced_weights(indicators).numpy()

    def epoch(self, streams: Sequence[Stream]) -> list[Part]:
        trials, count = np.arange(len(streams))[:, None], self._labels.shape[1]
        orders = np.stack([stream.numbers.permutation(count) for stream in streams])
        rows, shares = [], []
        for start in range(0, count, self._size):
            step = orders[:, start : start + self._size]
            size, most = step.shape[1], self._micro or self._size
            for at in range(0, size, most):
                rows.append(step[:, at : at + most])
                shares.append((rows[-1].shape[1] / size, rows[-1].shape[1] / count, at + most >= size))
        labels = sent([self._labels[trials, own] for own in rows], self._device)
        weights: Sequence[Tensor | None] = [None] * len(rows)
        if self._weights is not None:
            weights = sent([self._weights[trials, own] for own in rows], self._device)
        return list(map(Part, rows, labels, weights, *zip(*shares, strict=True)))


class ContrastedBatches:
    """After FastFit (arXiv 2404.12365), a batch also holds its classes' names.

    So trials differ in their numbers of rows, and `weights` are 0 where one has no more. A step is always one
    part, since each row's loss depends on all the others.
    """

    def __init__(self, members: Sequence[Member]) -> None:
        self._members, self._device = members, members[0].model.device
        self._count, self._size = members[0].count("train"), members[0].config.settings.batch_size
        for member in members:
            train, labels = member.parts["train"], member.model.labels
            names, classes = class_names(labels) if member.config.settings.name_weight else ([], [])
            named = np.array(classes, np.int64)
            marks = np.eye(len(labels.names), dtype=np.int64)[named] if train.labels.ndim == 2 else named
            member.parts.setdefault(
                CONTRASTED, Rows([*train.texts, *names], np.concatenate([train.labels, marks]))
            )

    def epoch(self, streams: Sequence[Stream]) -> list[Part]:
        every = [member.parts[CONTRASTED].labels for member in self._members]
        rows = list(zip(*map(self._steps, every, streams), strict=True))
        labels, present = [], []
        for step in rows:
            most = max(map(len, step))
            labels.append(
                np.stack([own[np.resize(some, most)] for own, some in zip(every, step, strict=True)])
            )
            present.append(np.arange(most) < np.array([[len(some)] for some in step]))
        shares = np.bincount(np.arange(self._count) // self._size) / self._count
        sent_labels, weights = sent(labels, self._device), sent(present, self._device)
        return list(map(Part, rows, sent_labels, weights, repeat(1), shares.tolist(), repeat(True)))

    def _steps(self, labels: NDArray[np.int64], stream: Stream) -> list[NDArray[np.int64]]:
        train, named, has_several = labels[: self._count], labels[self._count :], labels.ndim == 2
        # In each epoch, a row stands for one of its labels.
        one = (train * stream.numbers.uniform(1, 2, train.shape)).argmax(1) if has_several else train
        steps = []
        for rows in np.split(in_pairs(one, stream.numbers), range(self._size, self._count, self._size)):
            is_met = named @ train[rows].any(0) if has_several else np.isin(named, train[rows])
            steps.append(np.concatenate([rows, self._count + np.flatnonzero(is_met)]))
        return steps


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
