"""Python's cycle collector, in processes that are episweep's own."""

import gc

_ALLOCATIONS = 50_000
"""Python's own 700 has it search the growing heap again and again: a third of the time of importing torch."""


def collect_rarely() -> None:
    gc.set_threshold(_ALLOCATIONS)
