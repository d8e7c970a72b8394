"""The texts of one trial or of many, put through one pass of one encoder."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.encoders.batching import lay_out, reading_order
from models.encoders.encoding import halving
from models.encoders.joined_batch import JoinedBatch, StreamOf
from models.encoders.masks import Masks
from models.encoders.template import Tokens
from models.runtime import fast_arithmetic
from models.streams import Streams

if TYPE_CHECKING:
    from models.train.live_reader import LiveReader


@dataclass(frozen=True)
class Given:
    """What a pass takes beside its texts."""

    parameters: Mapping[str, Tensor]
    """Of the adapters and the learned prompt, by the reader's names: [trials, ...]."""
    scales: Tensor
    """[trials]: alpha over the rank."""
    below: Tensor | None = None
    """The frozen layers' states, text after text."""


class JoinedInputs:
    """Each trial's rows, and each row's text in every template, one after another.

    All go through one reader, whose frozen weights are those of every other.
    """

    def __init__(
        self,
        reader: "LiveReader",
        tokens: Sequence[Sequence[Tokens]],
        scales: Tensor,
        parameters: Mapping[str, Tensor] | None = None,
        below: Sequence[Tensor] | None = None,
    ) -> None:
        """A lone trial leaves out `parameters`, which are then its reader's, and may give `below`."""
        self._reader, self._tokens, self._below = reader, tokens, below
        self._scales, self._parameters = scales, parameters
        self._templates = len(reader.config.inputs)

    def take(self, positions: NDArray[np.int64], streams: Streams | None) -> Tensor:
        """[trials, batch, views, size] for positions of [trials, batch], with gradients.

        With no `streams`, dropout follows torch's own generator.
        """
        texts = positions[..., None] * self._templates + np.arange(self._templates)
        return self._by_row(self._run(texts.reshape(len(texts), -1), streams))

    def read(self) -> Tensor:
        """[trials, rows, views, size], without gradients or dropout."""
        reader, config = self._reader, self._reader.config
        lengths = np.array([[len(text.ids) for text in own] for own in self._tokens], np.int64)
        order, groups = reading_order(lengths, reader.encoder, reader.device)
        shape = *lengths.shape, config.inputs[0].views, config.inputs[0].size
        features = torch.empty(shape, device=reader.device)
        numbers = order + lengths.shape[1] * np.arange(len(order))[:, None]
        was_training = reader.training
        try:
            with torch.no_grad(), fast_arithmetic():
                if was_training:
                    reader.eval()
                for group, vectors in halving(lambda group: self._run(order[:, group], None), groups):
                    rows = torch.from_numpy(numbers[:, group].ravel()).to(reader.device, non_blocking=True)
                    features.flatten(0, 1).index_copy_(0, rows, vectors.flatten(0, 1))
        finally:
            if was_training:
                reader.train()
        return self._by_row(features)

    def _run(self, numbers: NDArray[np.int64], streams: Streams | None) -> Tensor:
        """[trials, texts, views, size] for the numbers of the texts, [trials, texts]."""
        reader, trials = self._reader, len(numbers)
        stream: StreamOf = (lambda _: nullcontext()) if streams is None else streams.of
        texts = [[own[number] for number in row] for own, row in zip(self._tokens, numbers, strict=True)]
        given = Given(reader.own_parameters() if self._parameters is None else self._parameters, self._scales)
        if self._below:
            given = replace(given, below=torch.cat([self._below[number] for number in numbers[0]]))
        encoder, device = reader.encoder, reader.device

        if device.type == "cpu" and (trials == 1 or not encoder.architecture.packed):
            # The library would pad all trials to the longest text, which costs a CPU more than it saves.
            vectors = []
            for trial, own in enumerate(_each_trial(given) if trials > 1 else [given]):
                with stream(trial):
                    vectors.append(reader(lay_out(texts[trial], encoder, device), own))
            return torch.stack(vectors)

        flat = [text for own in texts for text in own]
        if device.type == "cpu":
            return reader(JoinedBatch(flat, device, trials, stream), given).unflatten(0, (trials, -1))
        batch = lay_out(flat, encoder, device, trials)
        if reader.training and reader.adapters and (sites := reader.dropout_sites):
            seeds = [_seed(stream, trial) for trial in range(trials)]
            batch.masks = Masks(sites, seeds, batch.lengths, batch.grid, reader.dtype, device)
        return reader(batch, given).unflatten(0, (trials, -1))

    def _by_row(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (features.shape[1] // self._templates, self._templates)).flatten(2, 3)


def _each_trial(given: Given) -> list[Given]:
    parts = {name: stacked.split(1) for name, stacked in given.parameters.items()}
    return [
        Given({name: own[trial] for name, own in parts.items()}, scale)
        for trial, scale in enumerate(given.scales.split(1))
    ]


def _seed(stream: StreamOf, trial: int) -> int:
    with stream(trial):
        return int(torch.randint(2**62, ()))
