"""Which texts go through an encoder together, and in which kind of batch."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from models.encoders.batch import TOKEN_BLOCK, Batch
from models.encoders.description import Encoder
from models.encoders.row_batch import RowBatch
from models.encoders.template import Tokens

_PADDING_STEP = 16
_CPU_TOKENS, _GPU_TOKENS = 4 * TOKEN_BLOCK, 32 * TOKEN_BLOCK


def lay_out(texts: Sequence[Tokens], encoder: Encoder, device: torch.device, trials: int = 1) -> Batch:
    """The texts come trial after trial, as many for each."""
    if device.type == "cpu":
        return Batch(texts, device)
    if encoder.architecture.packed:
        return RowBatch(texts, device, trials)
    # A GPU's attention may build a plan for each shape that it meets.
    width = _PADDING_STEP * -(-max(len(text.ids) for text in texts) // _PADDING_STEP)
    return Batch(texts, device, min(width, encoder.architecture.max_length))


def reading_order(
    lengths: NDArray[np.int64], encoder: Encoder, device: torch.device
) -> tuple[NDArray[np.int64], list[list[int]]]:
    """For lengths of [trials, texts]: each trial's texts in the order to read them, and the places in that
    order that make each batch. A batch has a bounded number of tokens, or one text of each trial."""
    on_cpu = device.type == "cpu"
    if on_cpu or not encoder.architecture.packed:
        order = np.argsort(lengths, kind="stable")
    else:
        # Like lengths need the least padding, but mixed ones fill rows best.
        order = np.indices(lengths.shape)[1]
    groups: list[list[int]] = []
    held = 0
    for place, tokens in enumerate(np.take_along_axis(lengths, order, 1).sum(0).tolist()):
        if not groups or held + tokens > (_CPU_TOKENS if on_cpu else _GPU_TOKENS):
            groups.append([])
            held = 0
        groups[-1].append(place)
        held += tokens
    return order, groups
