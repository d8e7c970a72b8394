"""One more encoder layer, which does the mean pooling or the ReLU that a stock head lacks.

Attention with equal scores is a mean over the tokens, and gelu(g x) / g is relu(x) for a large g. The layer
norms and residual sums around those are made harmless by scale alone. A norm divides by √(variance + ε), so
for inputs far below √ε it only subtracts their mean and multiplies by a constant. And a residual that is
smaller still is lost in rounding. Each error is below the resolution of float32.
"""

import math

import torch
from torch import Tensor

from models.converting.affine import Affine, Folded, against_a_zero
from models.encoders.layouts import LAYOUTS, Architecture

FAR_BELOW = 2.0**-24
"""The ratio at which the smaller of two float32 numbers stops counting in their sum."""


def add_layer(state: dict[str, Tensor], architecture: Architecture, pooling: str, head: Folded) -> Folded:
    """Changes the encoder's tensors, and gives the linear head that must read the new layer's first token."""
    layout, size, inner = LAYOUTS[architecture.family], architecture.hidden_size, architecture.inner_size
    last, new = (layout.layer.format(number) for number in (architecture.layers - 1, architecture.layers))
    for name in [name for name in state if name.startswith(last)]:
        state[new + name.removeprefix(last)] = torch.zeros_like(state[name])
    root, identity = math.sqrt(architecture.norm_epsilon), Affine.linear(torch.eye(size))
    small = root * FAR_BELOW

    # The last norm's gain and shift move to the head, so that the new layer gets vectors whose mean is 0.
    norm = last + layout.shrink_norm
    scaled = Affine(state[f"{norm}.weight"].double().diag(), state[f"{norm}.bias"].double())
    state[f"{norm}.bias"] = torch.zeros(size)
    state[f"{norm}.weight"] = torch.full((size,), small * FAR_BELOW if pooling == "mean" else small)
    if pooling == "mean":
        state |= identity.over(small * FAR_BELOW).tensors(new + layout.value)
        state |= identity.times(small).tensors(new + layout.mix)
    if pooling == "mean" and layout.relative_bias:
        # MPNet adds a bias by distance in every layer. Beside one huge score for all, that is rounded away.
        for part in (layout.query, layout.key):
            state[f"{new}{part}.bias"][:: size // architecture.heads] = 1 / FAR_BELOW

    state[f"{new}{layout.shrink_norm}.weight"] = torch.full((size,), 1 / FAR_BELOW)
    if head.hidden is None:
        state[f"{new}{layout.mix_norm}.weight"] = torch.full((size,), root)
        return Folded(None, head.output.after(scaled))
    state[f"{new}{layout.mix_norm}.weight"] = torch.full((size,), root * FAR_BELOW)
    hidden = head.hidden.after(scaled).over(small * FAR_BELOW).times(1 / FAR_BELOW)
    state |= hidden.padded(inner, size).tensors(new + layout.expand)
    state |= head.output.over(1 / FAR_BELOW).times(small).padded(size, inner).tensors(new + layout.shrink)
    return Folded(None, against_a_zero(len(head.output.bias), size))
