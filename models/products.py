"""x Wᵀ + b with a weight for each trial: the product behind every linear layer of fused trials.

On a GPU it is one batched product. A CPU rounds by the alignment of the operands, and a batched product by
other rules again. So there each trial gets the call that `functional.linear` would make, on operands that lie
as a fresh tensor does, and with it the very bits that it gets alone.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 64
"""Bytes, as torch allocates."""
HAS_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
IS_AMD = HAS_ONEDNN and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
_FEWEST_MULTIPLICATIONS = 2**26
"""In a smaller product, the detour past MKL costs more than it saves."""


@dataclass
class Sink:
    """Where a tensor's gradient is written, in place of a fresh tensor of autograd's."""

    gradient: Tensor
    """[trials, ...]"""
    is_written: bool = False
    """In this step. A further gradient is added, as of a shared layer or the next micro-batch."""


Sinks = tuple[Sink | None, Sink | None]
"""Of a layer's weight and bias."""
NO_SINKS: Sinks = None, None


def aligned_empty(like: Tensor, trials: int, *shape: int) -> Tensor:
    """[trials, *shape], in which each trial's part starts where a fresh tensor could."""
    size, unit = math.prod(shape), ALIGNMENT // like.element_size()
    return like.new_empty(trials, -(-size // unit) * unit)[:, :size].view(trials, *shape)


def aligned(each: Tensor) -> Tensor:
    if not each.is_cpu:
        return each
    starts = each.data_ptr() | each.stride(0) * each.element_size() * (len(each) > 1)
    if starts % ALIGNMENT == 0 and each[0].is_contiguous():
        return each
    return aligned_empty(each, *each.shape).copy_(each)


def stacked(tensors: Sequence[Tensor], filler: float = 0) -> Tensor:
    """Along a new first axis. Smaller tensors are filled up at the end of each axis. One alone is no copy."""
    if len(tensors) == 1:
        return tensors[0][None]
    if len({tensor.shape for tensor in tensors}) == 1:
        return torch.stack(list(tensors))
    whole = tensors[0].new_full((len(tensors), *max(tensor.shape for tensor in tensors)), filler)
    for part, tensor in zip(whole, tensors, strict=True):
        unpadded(part, tensor).copy_(tensor)
    return whole


def unpadded(part: Tensor, own: Tensor) -> Tensor:
    """Of one trial's part of a stacked tensor, what stands for its own."""
    return part[tuple(map(slice, own.shape))]


def avoids_mkl(x: Tensor, weight: Tensor) -> bool:
    """On AMD's CPUs and a few hundred rows, MKL runs up to a quarter below the other libraries at hand.

    So oneDNN takes the forward product, and NumPy's OpenBLAS the backward ones, which oneDNN is slow at.
    """
    is_large = x.shape[-2] * weight.shape[-2] * weight.shape[-1] >= _FEWEST_MULTIPLICATIONS
    return IS_AMD and x.is_cpu and x.dtype == torch.float32 and not torch.jit.is_tracing() and is_large


def by_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, past_mkl: bool) -> Tensor:
    if not x.is_cpu:
        return torch.bmm(x, weight.mT) if bias is None else torch.baddbmm(bias[:, None], x, weight.mT)
    operands = zip(x, weight, [None] * len(x) if bias is None else bias, strict=True)
    return stacked([(by_onednn if past_mkl else torch.nn.functional.linear)(*own) for own in operands])


def _times(left: Tensor, right: Tensor, past_mkl: bool, out: Tensor | None = None) -> Tensor:
    if not left.is_cpu:
        return torch.bmm(left, right, out=out)
    out = aligned_empty(left, len(left), left.shape[1], right.shape[2]) if out is None else out
    for one, other, result in zip(left.detach(), right.detach(), out, strict=True):
        # With several threads, those of OpenBLAS and of torch would spin against each other.
        if past_mkl and torch.get_num_threads() == 1:
            with np.errstate(all="ignore"):  # The loss reports a model that diverges.
                np.matmul(one.numpy(), other.numpy(), out=result.numpy())
        else:
            torch.mm(one, other, out=result)
    return out


class Product(torch.autograd.Function):
    """x: [trials, rows, inputs]; weight: [trials, outputs, inputs]; bias: [trials, outputs]."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, sinks: Sinks, past_mkl: bool
    ) -> Tensor:
        x, weight = aligned(x), aligned(weight)
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        ctx.sinks, ctx.past_mkl = sinks, past_mkl
        # Detached, since autograd forbids changing in place a view that a Function gives.
        return _forward(x, weight, bias, past_mkl).detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (to_x, to_weight, to_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        rows, (of_weight, of_bias) = aligned(gradients[0]), ctx.sinks
        return (
            _times(rows, weight, ctx.past_mkl).contiguous() if to_x else None,
            _given(partial(_times, rows.mT, x, ctx.past_mkl), of_weight) if to_weight else None,
            _given(partial(torch.sum, rows, 1), of_bias) if to_bias else None,
            None,
            None,
        )


def _given(compute: Callable[..., Tensor], sink: Sink | None) -> Tensor | None:
    """A gradient, for autograd if there is no sink."""
    if sink is None:
        return compute().contiguous()
    if sink.is_written:
        sink.gradient += compute()
    else:
        compute(out=sink.gradient)
    sink.is_written = True
    return None
