"""What one pass through an encoder computes with, for one trial or for many."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from models.encoders.masks import Masks
from models.products import NO_SINKS, Product, Sink, avoids_mkl, by_onednn

EMBEDDINGS = -1
"""Their number among the layers."""
LORA_DOWN, LORA_UP = "lora_A.default.weight", "lora_B.default.weight"
"""An adapter's factors (Hu et al.), by peft's names: [rank, inputs] and [outputs, rank]."""


@dataclass(frozen=True)
class Operands:
    """States are [trials, places, size]. A tensor that the trials train has a first axis of trials too."""

    tensors: Mapping[str, Tensor]
    dtype: torch.dtype = torch.float32
    """Of products. Norms and residual sums keep full precision."""
    sinks: Mapping[str, Sink] = field(default_factory=dict)
    """For the tensors of linear layers that learn, by name."""
    lora_scales: Tensor | None = None
    """[trials, 1, 1]: alpha over the rank, where there are adapters."""
    drops_from: int | None = None
    """The first layer in which dropout acts."""
    masks: Masks | None = None
    """Without them, an encoder that the library runs draws by itself."""

    def masks_in(self, layer: int) -> Masks | None:
        return self.masks if self.drops_from is not None and layer >= self.drops_from else None

    def linear(self, name: str, x: Tensor) -> Tensor:
        x, weight, bias = x.to(self.dtype), self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")
        if f"{name}.reordered" in self.tensors and not torch.is_grad_enabled():
            return by_onednn(x, self.tensors[f"{name}.reordered"], bias)
        weight, bias = weight.to(self.dtype), None if bias is None else bias.to(self.dtype)
        past_mkl = avoids_mkl(x, weight)
        if weight.ndim == 3:
            sinks = self.sinks.get(f"{name}.weight"), self.sinks.get(f"{name}.bias")
            return Product.apply(x, weight, bias, sinks, past_mkl)
        if not past_mkl:
            return functional.linear(x, weight, bias)
        shared = weight.expand(len(x), -1, -1), None if bias is None else bias.expand(len(x), -1)
        return Product.apply(x, *shared, NO_SINKS, past_mkl)

    def norm(self, name: str, x: Tensor, epsilon: float) -> Tensor:
        gain, shift = self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")
        size = [int(x.shape[-1])]
        if gain.ndim == 2 and len(gain) > 1:
            scaled = functional.layer_norm(x, size, eps=epsilon) * gain[:, None]
            return scaled if shift is None else scaled.add_(shift[:, None])
        shift = None if shift is None else shift.view(-1)
        return functional.layer_norm(x, size, gain.view(-1), shift, epsilon)


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """[trials, places, size] for rows of [trials, places], from one table or from one for each trial."""
    if table.ndim == 2:
        return table[rows]
    return table.gather(1, rows[..., None].expand(-1, -1, table.shape[-1]))


def with_low_rank(base: Tensor, x: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """base + x Aᵀ Bᵀ, with each trial's own factors. The first axis of both goes through the trials."""
    inner = torch.bmm(x.reshape(len(down), -1, x.shape[-1]), down.mT)
    return torch.baddbmm(base.reshape(len(down), -1, base.shape[-1]), inner, up.mT).view(base.shape)
