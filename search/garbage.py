"""Python's cycle collector and the allocator, in processes that are episweep's own."""

import ctypes
import gc
import platform

_ALLOCATIONS = 50_000
"""Python's own 700 has it search the growing heap again and again: a third of the time of importing torch."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def collect_rarely() -> None:
    gc.set_threshold(_ALLOCATIONS)


def keep_freed_memory() -> None:
    """Lets glibc keep up to 1.5 GiB that was freed. This cannot be undone, so a caller's process is spared.

    Otherwise glibc hands each batch's activations back to the kernel, which zeroes them anew.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 3 * 2**29)
