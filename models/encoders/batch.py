"""The texts of one pass, laid out as states of [trials, places, size], and attention over them.

A `Batch` puts texts into rows of one width, so that no layer pads or repacks. `EndToEnd` has no fillers, and
pads for attention alone, which suits a lone trial on a CPU. An `ExactBatch` gives every text the same
arithmetic whatever stands beside it, so that cached features do not depend on their company.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.encoders.attention import as_bias, attention, distance_buckets
from models.encoders.template import MEAN, Pooling, Tokens
from models.runtime import sent

TOKEN_BLOCK = 512
"""The rows of each matrix product in an exact batch. A product's rounding depends on its shape."""
READ_BLOCK = 64
"""The same, for the few positions that the last layer computes."""


class Batch:
    """Each trial has as many rows, and shares none, so that its NaN reaches no other. A mask keeps the texts
    of a row apart. The places between texts hold finite fillers that nothing reads.

    Its tensors are there once it has been sent. The first six are [trials, places], and 0 at fillers.
    """

    ids: Tensor
    """The learned prompt's vector k stands as -1 - k."""
    positions: Tensor
    segments: Tensor
    """1 in the second segment of a pair."""
    owners: Tensor
    """The number of the text, from 1."""
    tokens: Tensor
    """The number of the token, counting through all texts."""
    first_pairs: Tensor
    """The same for the pairs of tokens within a text: the number of the first in which this one asks."""
    _spans: Tensor
    """[texts, 2]: the first place, counting through all trials, and the length."""
    _reads: Tensor

    def __init__(self, texts: Sequence[Sequence[Tokens]], starts: Sequence[int], places: int, width: int):
        """`texts` are by trial. `starts` gives each one's first place, among the `places` of its trial."""
        flat, counts = [text for own in texts for text in own], np.array([len(own) for own in texts])
        self.trials, self.width = len(texts), width
        self.lengths = [[len(text.ids) for text in own] for own in texts]
        self.pooling, self.has_reads = flat[0].pooling, bool(flat[0].reads)
        self.has_segments = flat[0].second is not None

        lengths = np.concatenate(self.lengths)
        firsts = np.array(starts) + places * np.repeat(np.arange(self.trials), counts)
        owners = np.repeat(np.arange(len(flat)), lengths)
        positions = np.arange(len(owners)) - _starts(lengths)[owners]
        by_place = np.zeros((6, self.trials * places), np.int64)
        by_place[:, firsts[owners] + positions] = [
            np.fromiter(chain.from_iterable(text.ids for text in flat), np.int64),
            positions,
            positions >= np.array([text.second or 0 for text in flat])[owners],
            owners + 1,
            np.arange(len(owners)),
            _starts(lengths[owners]),
        ]
        # A trial with fewer texts than another gives its last one's vectors again.
        given = (_starts(counts)[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)).ravel()
        reads = firsts[:, None] + np.array([text.reads for text in flat], np.int64)
        self._arrays = by_place.reshape(6, self.trials, -1), np.c_[firsts, lengths][given], reads[given]
        self._longest = int(lengths.max())

    @staticmethod
    def send(batches: Sequence["Batch"], device: torch.device) -> None:
        """All in one copy."""
        tensors = iter(sent([array for batch in batches for array in batch._arrays], device))
        for own in batches:
            own.ids, own.positions, own.segments, own.owners, own.tokens, own.first_pairs = next(tensors)
            own._spans, own._reads = next(tensors), next(tensors)

    def in_rows(self, values: Tensor) -> Tensor:
        """[trials, places, ...] to [rows, width, ...], as attention sees them."""
        return values.reshape(-1, self.width, *values.shape[2:])

    def from_rows(self, rows: Tensor) -> Tensor:
        return rows.reshape(self.trials, -1, rows.shape[-1])

    def owners_in_rows(self) -> Tensor:
        return self.in_rows(self.owners)

    def rowwise(self, function: Callable[..., Tensor], *states: Tensor, at_reads: bool = False) -> Tensor:
        """Applies a function that treats each place by itself."""
        return function(*states)

    def buckets(self) -> Tensor:
        """[width, width]. Distances alone count, so they also serve texts that share a row."""
        return distance_buckets(self.width, self.ids.device)

    def bias(self, relative: Tensor | None, dtype: torch.dtype) -> Tensor | None:
        """For `attend`. `relative` is added to the scores: [heads, width, width], or one for each trial."""
        # Fillers count as one more text, so that each place attends to something.
        owners = self.owners_in_rows()[:, None, :, None]
        apart = as_bias(owners == owners.mT, dtype)
        if relative is None:
            return apart
        return (apart.unflatten(0, (self.trials, -1)) + relative.to(dtype).unsqueeze(-4)).flatten(0, 1)

    def attend(self, joint: Tensor, heads: int, bias: Tensor | None, kept: Tensor | None) -> Tensor:
        """Attention within each text, from queries, keys and values side by side."""
        return self.from_rows(attention(self.in_rows(joint), heads, bias, kept))

    def read(self, states: Tensor) -> Tensor:
        """Those at the places that are read: [trials, texts × reads, size]."""
        return states.flatten(0, 1).index_select(0, self._reads.flatten()).unflatten(0, (self.trials, -1))

    def pool(self, states: Tensor, pooling: Pooling = MEAN) -> Tensor:
        """[trials, texts, size]"""
        return pooled(self.by_text(states), self._present, pooling).unflatten(0, (self.trials, -1))

    def by_text(self, values: Tensor) -> Tensor:
        """[texts, longest, ...]"""
        return values.flatten(0, 1).index_select(0, self._padded).unflatten(0, self._present.shape)

    @cached_property
    def _present(self) -> Tensor:
        return torch.arange(self._longest, device=self.ids.device) < self._spans[:, 1:]

    @cached_property
    def _padded(self) -> Tensor:
        return (self._spans[:, :1] + self._present.cumsum(1) - 1).flatten()


class EndToEnd(Batch):
    def __init__(self, texts: Sequence[Tokens]) -> None:
        lengths = np.array([len(text.ids) for text in texts])
        super().__init__([texts], _starts(lengths).tolist(), int(lengths.sum()), int(lengths.max()))

    def in_rows(self, values: Tensor) -> Tensor:
        return self.by_text(values)

    def from_rows(self, rows: Tensor) -> Tensor:
        return rows.flatten(0, 1).index_select(0, ((self.owners - 1) * self.width + self.positions)[0])[None]

    def owners_in_rows(self) -> Tensor:
        return self._present


class ExactBatch(EndToEnd):
    """For inference. It is quickest when texts of one length stand together."""

    def runs(self, values: Tensor) -> Iterator[Tensor]:
        """[texts, length, ...] for each run of texts of one length."""
        shapes = [(len(list(run)), length) for length, run in groupby(self.lengths[0])]
        parts = values[0].split([texts * length for texts, length in shapes])
        return (part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True))

    def rowwise(self, function: Callable[..., Tensor], *states: Tensor, at_reads: bool = False) -> Tensor:
        return in_blocks(function, states, READ_BLOCK if at_reads else TOKEN_BLOCK)

    def bias(self, relative: Tensor | None, dtype: torch.dtype) -> Tensor | None:
        return relative

    def attend(self, joint: Tensor, heads: int, bias: Tensor | None, kept: Tensor | None) -> Tensor:
        parts = []
        for run in self.runs(joint):
            own = None if bias is None else bias[None, :, : run.shape[1], : run.shape[1]].contiguous()
            parts.append(attention(run, heads, own, None).flatten(0, 1))
        return torch.cat(parts)[None]

    def pool(self, states: Tensor, pooling: Pooling = MEAN) -> Tensor:
        def of_one(own: Tensor) -> Tensor:
            return (
                own.mean(1)
                if pooling == MEAN
                else pooled(own, torch.ones(own.shape[:2], dtype=torch.bool), pooling)
            )

        return torch.stack([of_one(own) for own in states.split(self.lengths[0], 1)], 1)


def in_blocks(function: Callable[..., Tensor], states: Sequence[Tensor], size: int) -> Tensor:
    """Calls a row-wise function on blocks of exactly `size` rows, filling the last with zeros."""
    results = []
    for block in zip(*(tensor.split(size, -2) for tensor in states), strict=True):
        rows = block[0].shape[-2]
        if rows < size:
            block = tuple(functional.pad(tensor, (0, 0, 0, size - rows)) for tensor in block)
        results.append(function(*block)[..., :rows, :])
    return results[0] if len(results) == 1 else torch.cat(results, -2)


def _starts(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.cumsum(lengths) - lengths


def pooled(states: Tensor, present: Tensor, pooling: Pooling) -> Tensor:
    """[texts, width, size] to [texts, modes × size]. `present` is [texts, width], and false on padding."""
    places = present.long().cumsum(1)[..., None]
    last = places[:, -1:]
    # A text that ends within its prompt is read at its last token.
    first = last.clamp(max=pooling.skipped + 1)
    read = present[..., None] & (places >= first)

    def total(weights: Tensor) -> Tensor:
        return (states * weights).sum(1)

    modes = {
        "first": lambda: total(read & (places == first)),
        "last": lambda: total(read & (places == last)),
        "max": lambda: states.masked_fill(~read, -torch.inf).amax(1),
        "mean": lambda: total(read) / read.sum(1),
        "sum_by_root": lambda: total(read) / read.sum(1).sqrt(),
        "weighted": lambda: total(read * places) / (read * places).sum(1),
    }
    return torch.cat([modes[mode]() for mode in pooling.modes], 1)
