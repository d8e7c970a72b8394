"""Texts laid end to end with no padding, and attention over them.

A `Batch` pads for attention alone, which suits training on a CPU. An `ExactBatch` gives every text the
same arithmetic whatever stands beside it, so that cached features do not depend on their company.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from models.encoders.attention import as_bias, attention
from models.encoders.masks import Masks
from models.encoders.pooling import pooled
from models.encoders.template import MEAN, Tokens

TOKEN_BLOCK = 512
"""The rows of each matrix product in an exact batch. A product's rounding depends on its shape."""
READ_BLOCK = 64
"""The same, for the few positions that the last layer computes."""


class Batch:
    """States have the shape [tokens, size]."""

    masks: Masks | None = None
    """Set where dropout must not depend on the other trials in the batch."""
    shares: list[int] | None = None
    """Each trial's number of states, where those differ."""

    def __init__(self, texts: Sequence[Tokens], device: torch.device, width: int = 0) -> None:
        self.device = device
        self.lengths = [len(text.ids) for text in texts]
        self.width = max(width, *self.lengths)
        """What texts are padded to."""
        self._starts, self._size = self._lay_out()
        self._positions = np.arange(sum(self.lengths)) - np.repeat(_starts(self.lengths), self.lengths)
        self._ids = self._spread(np.fromiter(chain.from_iterable(text.ids for text in texts), np.int64))
        self.ids = self._send(np.maximum(self._ids, 0))
        """0 where a learned vector stands."""
        self.positions = self._send(self._spread(self._positions))
        self.segments: Tensor | None = None
        """1 in the second segment of a pair. None where there is only one."""
        if texts[0].second is not None:
            starts = np.repeat([text.second or 0 for text in texts], self.lengths)
            self.segments = self._send(self._spread((self._positions >= starts).astype(np.int64)))
        self.reads: Tensor | None = None
        """The rows of the states that are read, text by text. None where all are pooled."""
        self._pooling = texts[0].pooling
        if texts[0].reads:
            self.reads = self._send((self._starts[:, None] + [text.reads for text in texts]).ravel())

    def _lay_out(self) -> tuple[NDArray[np.int64], int]:
        """The row of the states at which each text starts, and the number of rows."""
        return _starts(self.lengths), sum(self.lengths)

    def _spread(self, values: NDArray[np.int64]) -> NDArray[np.int64]:
        """A value for each token, moved to the token's row of the states. Other rows get 0."""
        spread = np.zeros(self._size, np.int64)
        spread[np.repeat(self._starts, self.lengths) + self._positions] = values
        return spread

    def _send(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    @cached_property
    def learned(self) -> Tensor:
        """The rows of the states at which the learned prompt's vectors stand."""
        return self._send(np.flatnonzero(self._ids < 0))

    @cached_property
    def present(self) -> Tensor:
        """[texts, width]: false where `pad` fills in."""
        return self._send(np.arange(self.width) < np.array(self.lengths)[:, None])

    @cached_property
    def grid(self) -> NDArray[np.int64]:
        """[rows, width]: the token at each place that attention sees, counting through the texts."""
        return self._padded()

    def _padded(self) -> NDArray[np.int64]:
        return self._starts[:, None] + np.minimum(np.arange(self.width), np.array(self.lengths)[:, None] - 1)

    @cached_property
    def _padded_rows(self) -> Tensor:
        return self._send(self._padded().ravel())

    @cached_property
    def _packed_rows(self) -> Tensor:
        starts = np.arange(len(self.lengths)) * self.width
        return self._send(self._spread(np.repeat(starts, self.lengths) + self._positions))

    def pad(self, states: Tensor) -> Tensor:
        """[tokens, size] to [texts, width, size]."""
        return states.index_select(0, self._padded_rows).unflatten(0, (len(self.lengths), -1))

    def pack(self, padded: Tensor) -> Tensor:
        """[texts, width, size] to [tokens, size]."""
        return padded.flatten(0, 1).index_select(0, self._packed_rows)

    def place(self, states: Tensor) -> Tensor:
        """The states of the texts, end to end, as this batch lays them out."""
        return states

    def split(self, states: Tensor) -> list[Tensor]:
        """Each text's states."""
        return [states[start : start + n] for start, n in zip(self._starts, self.lengths, strict=True)]

    def drop(self, dropout: nn.Dropout, states: Tensor, *, at_reads: bool = False) -> Tensor:
        return dropout(states)

    def rowwise(self, function: Callable[..., Tensor], *states: Tensor, at_reads: bool = False) -> Tensor:
        """Applies a function that treats each row by itself."""
        return function(*states)

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        heads: int,
        dropout: float,
        bias: Tensor | None,
        *,
        at_reads: bool,
    ) -> Tensor:
        """Attention within each text. With `at_reads`, `query` and the result hold only the read rows.

        `bias` is added to the scores: [heads, width, width], or wider.
        """
        query = query.unflatten(0, (len(self.lengths), -1)) if at_reads else self.pad(query)
        mask = self.present[:, None, None]
        if bias is not None:
            mask = as_bias(mask, bias.dtype) + self._own_bias(bias, slice(None), self.width, at_reads)
        mixed = attention(query, self.pad(key), self.pad(value), heads, mask, dropout)
        return mixed.flatten(0, 1) if at_reads else self.pack(mixed)

    def _own_bias(self, bias: Tensor, texts: slice, width: int, at_reads: bool) -> Tensor:
        """[texts or 1, heads, queries, keys]"""
        if not at_reads:
            return bias[None, :, :width, :width]
        asking = self.positions[self.reads].view(len(self.lengths), -1)[texts]
        return bias[:, asking, :width].transpose(0, 1)

    def mean(self, states: Tensor) -> Tensor:
        """[tokens, size] to [texts, size]."""
        present = self.present[..., None]
        return (self.pad(states) * present).sum(1) / present.sum(1)

    def pool(self, states: Tensor) -> Tensor:
        """[tokens, size] to [texts, views, size]."""
        if self.reads is not None:
            return states.index_select(0, self.reads).unflatten(0, (len(self.lengths), -1))
        return (self.mean(states) if self._pooling == MEAN else self._pooled(states))[:, None]

    def _pooled(self, states: Tensor) -> Tensor:
        return pooled(self.pad(states), self.present, self._pooling)


class ExactBatch(Batch):
    """For inference. It is quickest when texts of one length stand together."""

    def runs(self) -> Iterator[tuple[slice, slice, int]]:
        """For each run of texts of one length: its texts, its tokens and the number of texts."""
        text = token = 0
        for length, run in groupby(self.lengths):
            count = len(list(run))
            yield slice(text, text + count), slice(token, token + count * length), count
            text, token = text + count, token + count * length

    def rowwise(self, function: Callable[..., Tensor], *states: Tensor, at_reads: bool = False) -> Tensor:
        return in_blocks(function, states, READ_BLOCK if at_reads else TOKEN_BLOCK)

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        heads: int,
        dropout: float,
        bias: Tensor | None,
        *,
        at_reads: bool,
    ) -> Tensor:
        by_text = query.unflatten(0, (len(self.lengths), -1)) if at_reads else query
        parts = []
        for texts, tokens, count in self.runs():
            asking = by_text[texts] if at_reads else query[tokens].unflatten(0, (count, -1))
            keys, values = (states[tokens].unflatten(0, (count, -1)) for states in (key, value))
            own = None if bias is None else self._own_bias(bias, texts, keys.shape[1], at_reads).contiguous()
            parts.append(attention(asking, keys, values, heads, own, dropout).flatten(0, 1))
        return torch.cat(parts)

    def mean(self, states: Tensor) -> Tensor:
        return torch.stack([text.mean(0) for text in states.split(self.lengths)])

    def _pooled(self, states: Tensor) -> Tensor:
        texts = zip(states.split(self.lengths), self.present, strict=True)
        return torch.cat(
            [pooled(own[None], present[None, : len(own)], self._pooling) for own, present in texts]
        )


def in_blocks(function: Callable[..., Tensor], states: Sequence[Tensor], size: int) -> Tensor:
    """Calls a row-wise function on blocks of exactly `size` rows, filling the last with zeros."""
    results = []
    for block in zip(*(tensor.split(size) for tensor in states), strict=True):
        rows = len(block[0])
        if rows < size:
            block = tuple(functional.pad(tensor, (0, 0, 0, size - rows)) for tensor in block)
        results.append(function(*block)[:rows])
    return results[0] if len(results) == 1 else torch.cat(results)


def _starts(lengths: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *lengths[:-1]])
