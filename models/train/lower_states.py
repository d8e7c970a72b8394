"""The frozen lower layers' states for `train: top`, kept in the process from trial to trial."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from models.encoders.batch import Batch
from models.encoders.description import Encoder
from models.encoders.encoding import run_frozen
from models.encoders.loading import load_pretrained
from models.encoders.operands import Operands
from models.encoders.packed import PackedNetwork
from models.encoders.template import Tokens
from models.limits import LOWER_STATES

_KEPT: OrderedDict[Hashable, Tensor] = OrderedDict()


def lower_states(
    encoder: Encoder,
    depth: int,
    by_trial: Sequence[Sequence[Tokens]],
    device: torch.device,
    dtype: torch.dtype,
) -> dict[Tokens, Tensor] | None:
    """Each text's states after `depth` layers, [tokens, size]; None if they cannot be kept.

    They are computed in exact batches, so a trial's result does not depend on what was kept before it.
    """
    texts, budget = (text for own in by_trial for text in own), LOWER_STATES * len(by_trial)
    keys = {text: (encoder.revision, depth, device, dtype, text.ids, text.second) for text in texts}
    pretrained = load_pretrained(encoder, device, torch.float32)
    network, operands = pretrained.network, Operands(pretrained.shared, dtype)

    def size(some: Sequence[Tokens]) -> int:
        return 4 * encoder.hidden_size * sum(len(text.ids) for text in some)

    if size(list(keys)) > budget or not isinstance(network, PackedNetwork):
        return None
    missing = []
    for text, key in keys.items():
        if key in _KEPT:
            _KEPT.move_to_end(key)
        else:
            missing.append(text)
    held = size(missing) + sum(states.nbytes for states in _KEPT.values())
    while held > budget:
        held -= _KEPT.popitem(last=False)[1].nbytes

    def run(batch: Batch) -> list[Tensor]:
        embedded = network.embedded(pretrained.words[batch.ids], batch, operands)
        padded = batch.by_text(network.through(embedded, batch, operands, range(depth)))
        return [own[:length].clone() for own, length in zip(padded, batch.lengths[0], strict=True)]

    for group, states in run_frozen(run, encoder, missing, device):
        _KEPT.update((keys[missing[row]], own) for row, own in zip(group, states, strict=True))
    return {text: _KEPT[key] for text, key in keys.items()}
