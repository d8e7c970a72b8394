"""A linear layer that is quick on AMD's CPUs.

On a few hundred rows, torch's MKL runs up to a quarter below the other libraries at hand there. So oneDNN
takes the forward product, and NumPy's OpenBLAS the two backward ones, whose layouts oneDNN is slow at.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.lifting import is_fused

HAS_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
IS_QUICKER = HAS_LIBRARIES and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
_USUAL_ROWS = 512
_FEWEST_MULTIPLICATIONS = 2**26
"""In a smaller product, the detour costs more than it saves."""


def _product(left: Tensor, right: Tensor) -> Tensor:
    # With several threads, those of OpenBLAS and of torch would spin against each other.
    if torch.get_num_threads() > 1:
        return left @ right
    result = left.new_empty(len(left), right.shape[1])
    with np.errstate(all="ignore"):  # The loss reports a model that diverges.
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=result.numpy())
    return result


class QuickProduct(torch.autograd.Function):
    """x Wᵀ + b in float32 on a CPU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (to_x, to_weight, to_bias) = ctx.saved_tensors, ctx.needs_input_grad
        rows = gradients[0].reshape(-1, len(weight)).contiguous()
        return (
            _product(rows, weight).view(*gradients[0].shape[:-1], -1) if to_x else None,
            _product(rows.T, x.reshape(len(rows), -1)) if to_weight else None,
            rows.sum(0) if to_bias else None,
        )


class Reordered:
    """A frozen bf16 weight in oneDNN's own layout, into which every product would otherwise copy it."""

    def __init__(self, weight: Tensor) -> None:
        self._plain = weight

    @cached_property
    def weight(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._plain, _USUAL_ROWS)

    def __deepcopy__(self, _: object) -> "Reordered":
        return self


class Linear(nn.Linear):
    reordered: Reordered | None = None
    """Serves passes without gradients."""

    def forward(self, input: Tensor) -> Tensor:
        if self.reordered and not torch.is_grad_enabled():
            rows = input.to(self.weight.dtype)
            return torch.ops.mkldnn._linear_pointwise(rows, self.reordered.weight, self.bias, "none", [], "")
        if (
            IS_QUICKER
            and input.numel() * self.out_features >= _FEWEST_MULTIPLICATIONS
            and input.is_cpu
            and input.dtype == self.weight.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and not is_fused()
        ):
            return QuickProduct.apply(input, self.weight, self.bias)
        return super().forward(input)
