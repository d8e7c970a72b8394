"""Texts packed into rows of one width, for GPUs: no layer pads or repacks, and shapes are few."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.encoders.attention import as_bias, attention, attention_keeping
from models.encoders.batch import Batch
from models.encoders.masks import Site
from models.encoders.template import Tokens


class _Rows(NamedTuple):
    starts: NDArray[np.int64]
    """The place of each text's first token, counting through all rows."""
    width: int
    places: int

    @classmethod
    def of(cls, lengths: Sequence[Sequence[int]], width: int) -> "_Rows":
        """For the lengths of each trial's texts."""
        starts = np.array([_fit(own, width) for own in lengths])
        each = width * _rounded(int(starts.max()) // width + 1)
        return cls((starts + each * np.arange(len(starts))[:, None]).ravel(), width, each * len(starts))


class RowBatch(Batch):
    """States have the shape [trials × rows × width, size].

    Each trial has as many rows, and shares none, so that its NaN reaches no other. A mask keeps the texts of
    a row apart. The places between texts hold finite fillers that nothing reads.
    """

    def __init__(self, texts: Sequence[Tokens], device: torch.device, trials: int = 1) -> None:
        lengths = np.reshape([len(text.ids) for text in texts], (trials, -1)).tolist()
        # One trial's step is bound by launches, and gains most from few shapes. Many are bound by their size.
        step, choices = (64, 1) if trials == 1 else (32, 3)
        least = step * -(-max(map(max, lengths)) // step)
        layouts = (_Rows.of(lengths, least + step * choice) for choice in range(choices))
        self._rows = min(layouts, key=lambda rows: rows.places)
        self._bias: Tensor | None = None
        super().__init__(texts, device, self._rows.width)

    def _lay_out(self) -> tuple[NDArray[np.int64], int]:
        return self._rows.starts, self._rows.places

    @cached_property
    def grid(self) -> NDArray[np.int64]:
        return self._spread(np.arange(sum(self.lengths))).reshape(-1, self.width)

    def place(self, states: Tensor) -> Tensor:
        return states.index_select(0, self._send(self.grid.ravel()))

    def drop(self, dropout: nn.Dropout, states: Tensor, *, at_reads: bool = False) -> Tensor:
        kept = self.masks.take(Site(False, states.shape[1], dropout.p)) if self.masks else None
        if kept is None:
            return dropout(states)
        kept = kept.flatten(0, 1)
        return states * (kept[self.reads] if at_reads else kept)

    def attend_jointly(self, joint: Tensor, heads: int, dropout: float, relative: Tensor | None) -> Tensor:
        """Attention within each text, from queries, keys and values side by side: [places, 3 × size]."""
        joint = joint.unflatten(0, (-1, self.width))
        if self._bias is None:
            self._bias = self._apart(joint.dtype)
        bias = self._bias if relative is None else self._bias + relative.to(joint.dtype)
        kept = self.masks.take(Site(True, heads, dropout)) if self.masks else None
        if kept is None:
            query, key, value = joint.chunk(3, 2)
            return attention(query, key, value, heads, bias, dropout).flatten(0, 1)
        query, key, value = joint.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).contiguous()
        return attention_keeping(query, key, value, bias, kept).transpose(1, 2).reshape(len(self.ids), -1)

    def _apart(self, dtype: torch.dtype) -> Tensor:
        """[rows, 1, width, width]. Fillers count as one more text, so each place attends to something."""
        owners = self._spread(np.repeat(np.arange(1, len(self.lengths) + 1), self.lengths))
        own = self._send(owners).view(-1, 1, self.width, 1)
        return as_bias(own == own.mT, dtype)


def _fit(lengths: Sequence[int], width: int) -> list[int]:
    """Where each text starts, counting through the rows. Longest first, each takes the tightest gap."""
    starts = [0] * len(lengths)
    gaps: list[tuple[int, int]] = []
    rows = 0
    for text in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        length = lengths[text]
        tightest = bisect_left(gaps, (length, 0))
        if tightest < len(gaps):
            room, starts[text] = gaps.pop(tightest)
        else:
            room, starts[text], rows = width, rows * width, rows + 1
        insort(gaps, (room - length, starts[text] + length))
    return starts


def _rounded(rows: int) -> int:
    """Up to four significant bits, which adds at most an eighth."""
    step = 1 << max(rows.bit_length() - 4, 0)
    return step * -(-rows // step)
