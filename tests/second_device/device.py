"""A second device, `gpu`, that computes on the CPU but keeps CUDA's rules, and counts what it is asked.

Importing this file registers it for the life of the process, through private parts of torch. So tests get it
from the `second` fixture, under `pytest --device gpu`:

    with second.counting() as count:
        models.run_trial(config, task, seed=0, device="gpu")
    assert count.waits < 20

It shows nothing of cuDNN, CUDA's allocator and random numbers, or code that branches on "cuda".
"""

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.second_device import attention, autocast, kernels, tensors
from tests.second_device.counts import Count, counting, live_bytes
from tests.second_device.module import DeviceModule
from tests.second_device.shortage import largest_result, out_of_memory_at

__all__ = ["DEVICE", "Count", "counting", "largest_result", "live_bytes", "out_of_memory_at"]

_setup_privateuseone_for_python_backend(tensors.TYPE, DeviceModule())
DEVICE = torch.device(tensors.TYPE, 0)

# The backward pass would otherwise run in a thread of its own, which can hang the interpreter's exit.
torch.autograd.set_multithreading_enabled(False)

# A library's kernels last only as long as it does.
_ATEN, _EVERY_NAMESPACE = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
kernels.register(_ATEN)
attention.register(_ATEN)
autocast.register(_ATEN, _EVERY_NAMESPACE)
tensors.register(_ATEN)
