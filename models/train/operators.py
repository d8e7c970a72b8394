"""The operators that a head must not run in torch's own way, if it is to be the same alone and fused."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from models.lifting import is_fused, outside_vmap
from models.products import NO_SINKS, Product
from models.streams import Stream

_DRAWS = frozenset({torch.rand, torch.randn, torch.randint, torch.randperm})
_DRAWS_LIKE = frozenset({torch.rand_like, torch.randn_like})


class HeadOperators(TorchFunctionMode):
    """Draws a head's random numbers on the CPU, from each trial's own stream, and sends them in one copy.

    So they depend on neither the device nor the company. In a fused call vmap refuses all other draws.
    """

    def __init__(self, streams: Sequence[Stream]) -> None:
        super().__init__()
        self._streams = streams

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.linear and is_fused():
            return _fused_linear(*args, **kwargs)
        if func is functional.dropout:
            return self._dropout(*args, **kwargs)
        if (func in _DRAWS or func in _DRAWS_LIKE) and not kwargs.keys() & {"generator", "out", "input"}:
            device = kwargs.get("device")
            if func in _DRAWS_LIKE:
                device, args = device or args[0].device, [_blank_like(args[0])]
            return self._draw(partial(func, *args, **{**kwargs, "device": "cpu"}), device or "cpu")
        return func(*args, **kwargs)

    def _dropout(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if not training:
            return input
        ones = _blank_like(input).fill_(1)
        kept = self._draw(lambda: functional.dropout(ones, p), input.device)
        return input.mul_(kept) if inplace else input * kept

    def _draw(self, draw: Callable[[], Tensor], device: torch.device | str) -> Tensor:
        def for_each() -> Tensor:
            drawn = []
            for stream in self._streams:
                with stream.drawing():
                    drawn.append(draw())
            return torch.stack(drawn).to(device, non_blocking=True)

        return outside_vmap(for_each)() if is_fused() else draw().to(device, non_blocking=True)


@outside_vmap
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = Product.apply(x.flatten(1, -2), weight, bias, NO_SINKS, False)
    return rows if x.ndim == 3 else rows.unflatten(1, x.shape[1:-1])


def _fused_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """vmap's own takes a GPU five launches, and on a CPU rounds by the company."""
    is_usual = input.ndim >= weight.ndim == 2 and (bias is None or bias.ndim == 1)
    if is_usual and not torch.is_autocast_enabled(input.device.type):
        return _linear(input, weight, bias)
    return functional.linear(input, weight, bias)


def _blank_like(tensor: Tensor) -> Tensor:
    """On the CPU, with its axes in the same order in memory: that is the order in which draws fill it."""
    layout = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
    return torch.empty_like(layout, device="cpu")
