"""Moves a text's vector halfway to those of the unlabelled texts nearest to it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_ROWS_AT_ONCE = 1024
_LEAST_NEARNESS = 0.01
_SHARE_OF_A_CLASS = 0.2
"""A text has at most this share of an average class as neighbours. More would be of other classes."""

_LATEST: list[tuple[Tensor, int, Tensor]] = []
"""A pool, a number of neighbours, and the pool's own vectors once moved. A cell's trials share all three."""


class Neighbours(nn.Module):
    pool: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("pool", torch.empty(0))
        # Its length is the number of neighbours, which a GPU can then tell without being waited for.
        self.register_buffer("count", torch.empty(0))

    def keep(self, pool: Tensor, most: int, classes: int) -> None:
        """pool: [rows, size], each of length 1."""
        self.pool = pool
        self.count = pool.new_zeros(min(most, int(_SHARE_OF_A_CLASS * len(pool) / classes)))

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor | float]:
        """The moved vectors, of length 1, and each one's cosine to its neighbours' mean: [rows, 1]."""
        if not len(self.count):
            return vectors, 1.0
        # A trace for ONNX would fix the sizes of a split.
        blocks = vectors.split(_ROWS_AT_ONCE) if len(vectors) > _ROWS_AT_ONCE else (vectors,)
        nearest = ((block @ self.pool.T).topk(len(self.count)).indices for block in blocks)
        around = torch.cat([self.pool[rows].mean(1) for rows in nearest])
        nearness = functional.cosine_similarity(vectors, around)[:, None].clamp(min=_LEAST_NEARNESS)
        return functional.normalize(vectors + around, dim=1), nearness

    def of_kept(self) -> Tensor:
        """The pool's own vectors, moved. That takes time in the square of its size."""
        if not self.pool.is_cpu or torch.get_num_threads() > 1:
            return self(self.pool)[0]
        if not any(count == len(self.count) and torch.equal(pool, self.pool) for pool, count, _ in _LATEST):
            _LATEST[:] = [(self.pool, len(self.count), self(self.pool)[0])]
        return _LATEST[0][2]
