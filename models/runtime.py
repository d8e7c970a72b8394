"""The process-wide state that torch computes under."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor

_NO_MEMORY = ("out of memory", "ALLOC_FAILED", "can't allocate memory")


@contextmanager
def using_threads(threads: int | None = None) -> Iterator[None]:
    """Torch computes on so many threads. The caller's number comes back, whatever is set inside.

    None keeps the caller's, which follows `OMP_NUM_THREADS` unless the caller has set another.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Flushes denormal numbers, which Adam's moments decay into and CPUs are many times slower on."""
    flushing = bool(torch.tensor(1e-30) * 1e-10 == 0)
    torch.set_flush_denormal(True)
    try:
        # geoopt's scripted functions would be rewritten after their first calls, and then round differently.
        with torch.jit.optimized_execution(False):
            yield
    finally:
        torch.set_flush_denormal(flushing)


@cache
def _numpy_blas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")


def one_numpy_thread() -> AbstractContextManager[object]:
    """NumPy's products stand in for those of a torch that has one thread."""
    return _numpy_blas().limit(limits=1)


@contextmanager
def own_randomness(device: torch.device) -> Iterator[None]:
    """Leaves the caller's random numbers as they were. Seeds go to the current GPU, so this makes it that."""
    on_cpu = device.type == "cpu"
    with (
        torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
        torch.random.fork_rng([] if on_cpu else [device], device_type="cuda" if on_cpu else device.type),
    ):
        yield


def sent(arrays: Sequence[NDArray[Any]], device: torch.device) -> list[Tensor]:
    """Arrays of one type, on the device after one copy that nothing waits for."""
    flat = torch.from_numpy(np.concatenate([array.ravel() for array in arrays])).to(device, non_blocking=True)
    parts = flat.split([array.size for array in arrays])
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]


def is_out_of_memory(error: BaseException) -> bool:
    """Scripted functions, such as geoopt's, CUDA's libraries and the CPU's allocator raise a plain error."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(words in str(error) for words in _NO_MEMORY)
    )


def free_memory(device: torch.device) -> None:
    """After a failed attempt, whose tensors may hang in cycles of references."""
    gc.collect()
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()
