"""Which texts go through an encoder together, and where each lies in its batch."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from models.encoders.batch import TOKEN_BLOCK, Batch, EndToEnd
from models.encoders.description import Encoder
from models.encoders.template import Tokens
from models.limits import GPU_TOKENS, PADDING_STEP

_CPU_TOKENS = 4 * TOKEN_BLOCK


def lay_out(texts: Sequence[Sequence[Tokens]], encoder: Encoder, device: torch.device) -> Batch:
    """The texts are by trial. The batch has yet to be sent."""
    lengths = [tuple(len(text.ids) for text in own) for own in texts]
    longest, is_lone = max(map(max, lengths)), len(texts) == 1
    if is_lone and device.type == "cpu":
        return EndToEnd(texts[0])
    if not encoder.architecture.packed:
        # The library takes a text to a row. A GPU's attention may build a plan for each shape that it meets.
        width = min(_rounded_up(longest, PADDING_STEP), encoder.architecture.max_length)
        starts = [width * row for own in texts for row in range(len(own))]
        return Batch(texts, starts, width * len(texts[0]), width)

    def places(width: int) -> int:
        rows = max(max(_packed(own, width)) for own in lengths) // width + 1
        # Up to four significant bits, which adds at most an eighth.
        return width * _rounded_up(rows, 1 << max(rows.bit_length() - 4, 0))

    # One trial's step is bound by launches, and gains most from few shapes. Many are bound by their size.
    step, choices = (64, 1) if is_lone else (32, 3)
    width = min((_rounded_up(longest, step) + step * choice for choice in range(choices)), key=places)
    return Batch(texts, [start for own in lengths for start in _packed(own, width)], places(width), width)


@lru_cache(maxsize=256)
def _packed(lengths: tuple[int, ...], width: int) -> list[int]:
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


def _rounded_up(number: int, step: int) -> int:
    return step * -(-number // step)


def reading_order(
    lengths: NDArray[np.int64], encoder: Encoder, device: torch.device
) -> tuple[NDArray[np.int64], list[list[int]]]:
    """For lengths of [trials, texts]: each trial's texts in the order to read them, and the places in that
    order that make each batch. A batch has a bounded number of tokens, or one text of each trial."""
    on_cpu = device.type == "cpu"
    if (on_cpu and len(lengths) == 1) or not encoder.architecture.packed:
        order = np.argsort(lengths, kind="stable")
    else:
        # Like lengths need the least padding, but mixed ones fill rows best.
        order = np.indices(lengths.shape)[1]
    most = _CPU_TOKENS * len(lengths) if on_cpu else GPU_TOKENS
    groups: list[list[int]] = []
    held = 0
    for place, tokens in enumerate(np.take_along_axis(lengths, order, 1).sum(0).tolist()):
        if not groups or held + tokens > most:
            groups.append([])
            held = 0
        groups[-1].append(place)
        held += tokens
    return order, groups
