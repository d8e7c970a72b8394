"""A way out of `torch.vmap`, for code that it cannot follow: loops that end by the data, own gradients.

torch's public way, an autograd function with a rule for vmap, takes a third of a millisecond at each call,
which would treble a fused step. So this makes the private calls that it ends in. Should they change, trials
would run alone, and the tests of fusing would fail.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from torch import Tensor
from torch._C import _functorch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_CALL: ContextVar[tuple[int, int] | None] = ContextVar("call", default=None)
"""The level of our vmap, and its number of trials."""


@contextmanager
def fused_call(trials: int) -> Iterator[None]:
    """Marks the code that vmap runs for so many trials."""
    token = _CALL.set((_functorch.current_level(), trials))
    try:
        yield
    finally:
        _CALL.reset(token)


def is_fused() -> bool:
    """False in a function marked `outside_vmap`, and inside a vmap of the head's own."""
    call = _CALL.get()
    return call is not None and call[0] == _functorch.maybe_current_level()


def outside_vmap(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a function from positional arguments to tensors, all of which may have a further first axis.

    In a fused call it runs once, on plain tensors, with the trials along that axis.
    """

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        if not is_fused():
            return function(*arguments, **named)
        level, trials = _CALL.get() or (0, 0)
        layer = _functorch.pop_dynamic_layer_stack()
        try:
            result: Any = function(*(_whole(argument, level, trials) for argument in arguments))  # type: ignore[call-arg]
        finally:
            _functorch.push_dynamic_layer_stack(layer)
        if isinstance(result, Tensor):
            return _functorch._add_batch_dim(result, 0, level)
        return tuple(_functorch._add_batch_dim(part, 0, level) for part in result)

    return call


def _whole(value: Any, level: int, trials: int) -> Any:
    if not isinstance(value, Tensor):
        return value
    plain, axis = _functorch._unwrap_batched(value, level)
    if axis is None:
        return plain.expand(trials, *plain.shape)
    return plain.movedim(axis, 0) if axis else plain
