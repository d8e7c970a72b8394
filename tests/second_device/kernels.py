"""Runs each operator of the device with the CPU's kernel."""

from contextlib import nullcontext
from functools import partial

import torch

from tests.second_device import counts, rules, shortage, traffic
from tests.second_device.module import own_stream
from tests.second_device.tensors import CPU_KEYS, as_device, as_host, mapped, on_device, point_at

# These change only how memory is seen, and the CPU's kernels do that for a tensor of any device.
_VIEWS = {
    *("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
    *("set_", "is_set_to"),
}
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


def find(name):
    """An operator of aten by its name, such as `sum.dim_IntList`."""
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


def launch(operator, compute, /, *args, **kwargs):
    """One call of an operator on the device, whose result `compute` finds from tensors of the CPU."""
    name = operator.overloadpacket.__name__
    rules.admit(name, operator, args, kwargs)
    shortage.before(name)
    given = {}

    def down(value):
        if on_device(value):
            host = as_host(value)
            given[id(host)] = value, host
            return host
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def up(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in given:
            return given[id(value)][0]
        shortage.allocated(value.untyped_storage().nbytes())
        return as_device(value)

    host_args, host_kwargs = mapped(down, (args, kwargs))
    draws = torch.Tag.nondeterministic_seeded in operator.tags
    with torch._C._DisableAutocast(), own_stream() if draws else nullcontext():
        result = compute(*host_args, **host_kwargs)
    for tensor, host in given.values():
        if tensor.shape != host.shape:  # An `out` was resized.
            point_at(tensor, host)
    result = args[0] if name == "copy_" else mapped(up, result)
    if counts.is_counting():
        counts.note(name, moved=traffic.bytes_moved(name, operator, args, kwargs, result))
    return result


def _lstm_cell(from_input, from_hidden, c, input_bias=None, hidden_bias=None):
    """An LSTM off the CPU asks for this operator, which the CPU lacks."""
    gates = from_input + from_hidden + (0 if input_bias is None else input_bias + hidden_bias)
    i, f, g, o = gates.chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c, c


def register(aten):
    """Operators that torch composes of others are left to it, so their parts are counted."""
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace != "aten" or _has_kernel(qualified, "CompositeImplicitAutograd"):
            continue
        base = name.partition(".")[0]
        if _has_kernel(qualified, "CPU") or base.startswith("_foreach") or base in ("copy_", "convolution"):
            operator = find(name)
            if base in _VIEWS:
                aten.impl(name, partial(operator.redispatch, CPU_KEYS), "PrivateUse1")
            else:
                aten.impl(name, partial(launch, operator, operator), "PrivateUse1")
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        aten.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
