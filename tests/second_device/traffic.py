"""The bytes that an operator reads from the device's memory and writes to it."""

import math

from tests.second_device.tensors import leaves, on_device

_ALLOCATING = {"empty", "empty_strided", "resize_"}
# These write their first argument without reading it.
_OVERWRITING = {
    *("copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"),
    *("bernoulli_", "exponential_", "normal_", "random_", "uniform_"),
}


def bytes_moved(name, operator, args, kwargs, result):
    """Every tensor counts whole, so for an operator that takes indices this is an upper bound."""
    if name in _ALLOCATING:
        return 0
    declared = operator._schema.arguments
    given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    moved = 0
    for place, argument in enumerate(declared):
        is_read = not argument.is_out and not (place == 0 and name in _OVERWRITING)
        moved += (is_read + _is_written(name, argument, given)) * _bytes_in([given.get(argument.name)])
    if not any(returned.alias_info for returned in operator._schema.returns):
        moved += _bytes_in(result if isinstance(result, tuple) else [result])
    return moved


def _is_written(name, argument, given):
    if name.startswith("_fused_adam") and argument.name == "grads":
        # The kernel stores the gradients only when it has unscaled them.
        return given.get("grad_scale") is not None
    return bool(argument.alias_info and argument.alias_info.is_write)


def _bytes_in(values):
    return sum(_size(value) for value in leaves(values) if on_device(value))


def _size(tensor):
    """An expanded dimension repeats the same memory, which is read once."""
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride or not size)
    return math.prod(sizes) * tensor.element_size()
