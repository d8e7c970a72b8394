"""Several trials' texts laid end to end, for CPUs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from models.encoders.batch import Batch
from models.encoders.template import Tokens

StreamOf = Callable[[int], AbstractContextManager[object]]
"""Gives a context in which the CPU draws from a trial's own stream."""


class JoinedBatch(Batch):
    """The trials share each linear layer. Whatever draws goes trial by trial, as it would alone."""

    def __init__(self, texts: Sequence[Tokens], device: torch.device, trials: int, stream: StreamOf) -> None:
        super().__init__(texts, device)
        each = len(texts) // trials
        self._stream = stream
        self._parts = [Batch(texts[start : start + each], device) for start in range(0, len(texts), each)]
        self.shares = [sum(part.lengths) for part in self._parts]

    def drop(self, dropout: nn.Dropout, states: Tensor, *, at_reads: bool = False) -> Tensor:
        if not dropout.training or not dropout.p:
            return states
        dropped = []
        for trial, own in enumerate(self._by_trial(states, at_reads)):
            with self._stream(trial):
                dropped.append(dropout(own))
        return torch.cat(dropped)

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
        sides = self._by_trial(query, at_reads), key.split(self.shares), value.split(self.shares)
        mixed = []
        for trial, (part, queries, keys, values) in enumerate(zip(self._parts, *sides, strict=True)):
            with self._stream(trial):
                mixed.append(part.attend(queries, keys, values, heads, dropout, bias, at_reads=at_reads))
        return torch.cat(mixed)

    def _by_trial(self, states: Tensor, at_reads: bool) -> Sequence[Tensor]:
        return states.chunk(len(self._parts)) if at_reads else states.split(self.shares)
