"""A trial's own random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


class Stream:
    """For one stage of one trial. Its draws depend on `path` alone, so no checkpoint holds its state."""

    def __init__(self, device: torch.device, *path: int) -> None:
        self.numbers = np.random.default_rng([len(path), *path])
        seed = int(self.numbers.integers(2**63))
        self._state = torch.Generator().manual_seed(seed).get_state()
        if device.type != "cpu":
            seed_torch(device, seed)  # For a head that runs alone because it draws there.

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Inside this, torch draws from this stream on the CPU. A head has no other way to be given one."""
        before = torch.get_rng_state()
        torch.set_rng_state(self._state)
        try:
            yield
        finally:
            self._state = torch.get_rng_state()
            torch.set_rng_state(before)

    def seed(self, device: torch.device) -> None:
        """Starts the device's own generator from this stream's next number."""
        seed_torch(device, int(self.numbers.integers(2**63)))


def seed_torch(device: torch.device, seed: int) -> None:
    (torch.default_generator if device.type == "cpu" else torch.get_device_module(device)).manual_seed(seed)
