"""The frozen lower layers' states for `train: top`, kept in the process from trial to trial."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor

from models.encoders.batch import Batch
from models.encoders.description import Encoder
from models.encoders.encoding import run_frozen
from models.encoders.loading import load_pretrained
from models.encoders.packed import PackedNetwork
from models.encoders.template import Tokens

BUDGET = 5 * 2**28
"""Bytes: about 430,000 tokens of a base-size encoder."""

_KEPT: OrderedDict[tuple[str, int, torch.device, tuple[int, ...], int | None], Tensor] = OrderedDict()


def lower_states(
    encoder: Encoder, depth: int, texts: Sequence[Tokens], device: torch.device
) -> list[Tensor] | None:
    """Each text's states after `depth` layers, [tokens, size]; None if they would not fit the budget.

    They are computed in exact batches, so a trial's result does not depend on what was kept before it.
    """
    if 4 * encoder.hidden_size * sum(len(text.ids) for text in texts) > BUDGET:
        return None
    pretrained = load_pretrained(encoder, device)
    network = pretrained.network
    assert isinstance(network, PackedNetwork)
    keys = {text: (encoder.revision, depth, device, text.ids, text.second) for text in texts}
    missing = []
    for text, key in keys.items():
        if key in _KEPT:
            _KEPT.move_to_end(key)
        else:
            missing.append(text)
    _make_room(4 * encoder.hidden_size * sum(len(text.ids) for text in missing))

    def run(batch: Batch) -> list[Tensor]:
        return [own.clone() for own in batch.split(network.lower(pretrained.words[batch.ids], batch, depth))]

    for group, states in run_frozen(run, encoder, missing, device):
        for row, own in zip(group, states, strict=True):
            _KEPT[keys[missing[row]]] = own
    return [_KEPT[keys[text]] for text in texts]


def _make_room(needed: int) -> None:
    held = sum(states.nbytes for states in _KEPT.values())
    while held + needed > BUDGET:
        held -= _KEPT.popitem(last=False)[1].nbytes
