"""Texts laid end to end with no padding, and attention over them.

A `Batch` pads for attention alone, which suits training and GPUs. An `ExactBatch` gives every text the
same arithmetic whatever stands beside it, so that cached features do not depend on their company.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.prompts.template import Tokens

TOKEN_BLOCK = 512
"""The rows of each matrix product in an exact batch. A product's rounding depends on its shape."""
READ_BLOCK = 64
"""The same, for the few positions that the last layer computes."""


class Batch:
    """States have the shape [tokens, size]."""

    def __init__(self, texts: Sequence[Tokens], device: torch.device) -> None:
        self._device = device
        self.lengths = [len(text.ids) for text in texts]
        self._starts = np.cumsum([0, *self.lengths[:-1]])
        self._positions = np.arange(sum(self.lengths)) - np.repeat(self._starts, self.lengths)
        self.ids = self._send(np.fromiter(chain.from_iterable(text.ids for text in texts), np.int64))
        self.positions = self._send(self._positions)
        self.reads: Tensor | None = None
        """The rows of the states that are read, text by text. None for mean pooling."""
        if texts[0].reads:
            self.reads = self._send((self._starts[:, None] + [text.reads for text in texts]).ravel())

    def _send(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self._device, non_blocking=True)

    @cached_property
    def present(self) -> Tensor:
        """[texts, longest]: false where `pad` fills in."""
        return self._send(np.arange(max(self.lengths)) < np.array(self.lengths)[:, None])

    @cached_property
    def _padded_rows(self) -> Tensor:
        steps = np.minimum(np.arange(max(self.lengths)), np.array(self.lengths)[:, None] - 1)
        return self._send((self._starts[:, None] + steps).ravel())

    @cached_property
    def _packed_rows(self) -> Tensor:
        starts = np.arange(len(self.lengths)) * max(self.lengths)
        return self._send(np.repeat(starts, self.lengths) + self._positions)

    def pad(self, states: Tensor) -> Tensor:
        """[tokens, size] to [texts, longest, size]."""
        return states.index_select(0, self._padded_rows).unflatten(0, (len(self.lengths), -1))

    def pack(self, padded: Tensor) -> Tensor:
        """[texts, longest, size] to [tokens, size]."""
        return padded.flatten(0, 1).index_select(0, self._packed_rows)

    def rowwise(self, function: Callable[..., Tensor], *states: Tensor, at_reads: bool = False) -> Tensor:
        """Applies a function that treats each row by itself."""
        return function(*states)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, heads: int, dropout: float, *, at_reads: bool
    ) -> Tensor:
        """Attention within each text. With `at_reads`, `query` and the result hold only the read rows."""
        query = query.unflatten(0, (len(self.lengths), -1)) if at_reads else self.pad(query)
        mixed = _attention(query, self.pad(key), self.pad(value), heads, self.present[:, None, None], dropout)
        return mixed.flatten(0, 1) if at_reads else self.pack(mixed)

    def mean(self, states: Tensor) -> Tensor:
        """[tokens, size] to [texts, size]."""
        present = self.present[..., None]
        return (self.pad(states) * present).sum(1) / present.sum(1)

    def pool(self, states: Tensor) -> Tensor:
        """[tokens, size] to [texts, views, size]."""
        read = self.mean(states) if self.reads is None else states.index_select(0, self.reads)
        return read.unflatten(0, (len(self.lengths), -1))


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
        self, query: Tensor, key: Tensor, value: Tensor, heads: int, dropout: float, *, at_reads: bool
    ) -> Tensor:
        by_text = query.unflatten(0, (len(self.lengths), -1)) if at_reads else query
        parts = []
        for texts, tokens, count in self.runs():
            asking = by_text[texts] if at_reads else query[tokens].unflatten(0, (count, -1))
            keys, values = (states[tokens].unflatten(0, (count, -1)) for states in (key, value))
            parts.append(_attention(asking, keys, values, heads, None, dropout).flatten(0, 1))
        return torch.cat(parts)

    def mean(self, states: Tensor) -> Tensor:
        return torch.stack([text.mean(0) for text in states.split(self.lengths)])


def in_blocks(function: Callable[..., Tensor], states: Sequence[Tensor], size: int) -> Tensor:
    """Calls a row-wise function on blocks of exactly `size` rows, filling the last with zeros."""
    results = []
    for block in zip(*(tensor.split(size) for tensor in states), strict=True):
        rows = len(block[0])
        if rows < size:
            block = tuple(functional.pad(tensor, (0, 0, 0, size - rows)) for tensor in block)
        results.append(function(*block)[:rows])
    return results[0] if len(results) == 1 else torch.cat(results)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, heads: int, mask: Tensor | None, dropout: float
) -> Tensor:
    """All of shape [texts, positions, size]."""
    query, key, value = (states.unflatten(2, (heads, -1)).transpose(1, 2) for states in (query, key, value))
    mixed = functional.scaled_dot_product_attention(query, key, value, attn_mask=mask, dropout_p=dropout)
    return mixed.transpose(1, 2).flatten(2)


def by_length(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Positions of texts, shortest first, in groups of at most this many tokens (or of one text)."""
    group: list[int] = []
    held = 0
    for position in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and held + lengths[position] > tokens:
            yield group
            group, held = [], 0
        group.append(position)
        held += lengths[position]
    if group:
        yield group
