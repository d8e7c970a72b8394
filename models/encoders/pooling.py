"""One vector from all the states of a text."""

import torch
from torch import Tensor

from models.encoders.template import Pooling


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
