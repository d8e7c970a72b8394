"""A linear layer for fused trials.

On a GPU it is one batched product, where vmap's own takes five launches. On a CPU it gives each trial the
very bits that it gets alone. A product there rounds by the alignment of its operands, and a batched one by
other rules again, so each trial gets the call that `functional.linear` would make, on operands that lie as a
fresh tensor does. That is no slower: what fusing saves on a CPU is the overhead of all the other operators.
"""

import math
from typing import Any

import torch
from torch import Tensor

from models.lifting import lifted

_ALIGNMENT = 64
"""Bytes, as torch allocates."""


def aligned_empty(like: Tensor, trials: int, *shape: int) -> Tensor:
    """[trials, *shape], in which each trial's part starts where a fresh tensor could."""
    size, unit = math.prod(shape), _ALIGNMENT // like.element_size()
    return like.new_empty(trials, -(-size // unit) * unit)[:, :size].view(trials, *shape)


def _aligned(stacked: Tensor) -> Tensor:
    if not stacked.is_cpu:
        return stacked
    starts = stacked.data_ptr() | stacked.stride(0) * stacked.element_size()
    if starts % _ALIGNMENT == 0 and stacked[0].is_contiguous():
        return stacked
    return aligned_empty(stacked, *stacked.shape).copy_(stacked)


def _products(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    if not left.is_cpu:
        return torch.bmm(left, right) if bias is None else torch.baddbmm(bias[:, None], left, right)
    results = aligned_empty(left, len(left), left.shape[1], right.shape[2])
    if bias is None:
        for one, other, result in zip(left, right, results, strict=True):
            torch.mm(one, other, out=result)
    else:
        for own, one, other, result in zip(bias, left, right, results, strict=True):
            torch.addmm(own, one, other, out=result)
    return results.contiguous()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, weight = _aligned(x), _aligned(weight)
        ctx.save_for_backward(x, weight)
        # Detached, since autograd forbids changing in place a view that a Function gives.
        return _products(x, weight.mT, bias).detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (to_x, to_weight, to_bias) = ctx.saved_tensors, ctx.needs_input_grad
        rows = _aligned(gradients[0])
        return (
            _products(rows, weight) if to_x else None,
            _products(rows.mT, x) if to_weight else None,
            rows.sum(1) if to_bias else None,
        )


@lifted
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.ndim == 3:
        return _Linear.apply(x, weight, bias)
    return _Linear.apply(x.flatten(1, -2), weight, bias).unflatten(1, x.shape[1:-1])


def fused_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, inside a fused call."""
    is_usual = input.ndim >= weight.ndim == 2 and (bias is None or bias.ndim == 1)
    if is_usual and not torch.is_autocast_enabled(input.device.type):
        return _linear(input, weight, bias)
    return torch.nn.functional.linear(input, weight, bias)
