"""The device's tensors: plain ones of torch's spare backend, whose storage points at host memory."""

import torch

from tests.second_device import counts

TYPE = "gpu"
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def on_device(value):
    return isinstance(value, torch.Tensor) and value.device.type == TYPE


def on_host(value):
    return isinstance(value, torch.Tensor) and value.device.type != TYPE


def leaves(values):
    """An operator's arguments, with lists opened. torch's pytrees would take most of the device's time."""
    return [leaf for value in values for leaf in (value if isinstance(value, list | tuple) else (value,))]


def mapped(change, value):
    """The same arguments or results, with each leaf changed."""
    if isinstance(value, list | tuple):
        return type(value)([mapped(change, inner) for inner in value])
    if isinstance(value, dict):
        return {name: mapped(change, inner) for name, inner in value.items()}
    return change(value)


def as_host(tensor):
    """The same memory, as a tensor of the CPU."""
    memory = tensor.untyped_storage().host
    host = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return host.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def as_device(host):
    """The same memory, as a tensor of the device."""
    return point_at(torch._C._acc.create_empty_tensor((0,), host.dtype), host)


def point_at(tensor, host):
    """Gives a tensor of the device the memory and the shape of one of the CPU."""
    set_storage = torch.ops.aten.set_.source_Storage_storage_offset
    storage = _device_storage(host.untyped_storage())
    return set_storage.redispatch(CPU_KEYS, tensor, storage, host.storage_offset(), host.shape, host.stride())


def _device_storage(memory):
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), torch.device(TYPE, 0), memory.nbytes()
    )
    storage.host = memory
    counts.note_storage(memory)
    return storage


def register(aten):
    # The backend has no allocator, so cloning a bare storage, as deepcopy does, would end the process.
    clone = torch.UntypedStorage.clone
    torch.UntypedStorage.clone = lambda storage: (
        _device_storage(clone(storage.host)) if storage.device.type == TYPE else clone(storage)
    )
    # As with CUDA, `Module.to` must keep each parameter object, or a ManifoldParameter becomes a plain one.
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        aten.impl("_has_compatible_shallow_copy_type", lambda one, other: True, key)
