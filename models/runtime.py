"""The process-wide state that torch computes under, set for a while and then put back."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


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


@contextmanager
def own_randomness(device: torch.device) -> Iterator[None]:
    """Leaves the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        yield


def reseed(*path: int) -> np.random.Generator:
    """Seeds torch for one stage of a trial, and gives a generator for it.

    Each stage's draws depend on its path alone, so a checkpoint needs no generator state.
    """
    generator = np.random.default_rng([len(path), *path])
    seed = int(generator.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    return generator
