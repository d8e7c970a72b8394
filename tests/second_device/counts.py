"""What the device was asked to do."""

import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Count:
    operators: Counter = field(default_factory=Counter)
    """Launches by the operator's name, such as `addmm` or `mul_`. Views and allocations launch nothing."""
    waited_at: Counter = field(default_factory=Counter)
    """Waits by the operator's name. `item()` is `_local_scalar_dense`."""
    uploads: int = 0
    downloads: int = 0
    moved_by: Counter = field(default_factory=Counter)
    """Bytes read from the device's memory and written to it, by the operator's name."""
    peak_bytes: int = 0
    """The most that `live_bytes` has been, so what was there before the count began is included."""

    @property
    def launches(self):
        return self.operators.total()

    @property
    def waits(self):
        """How often the host stood still until the device had done all that it was given."""
        return self.waited_at.total()

    @property
    def bytes_moved(self):
        return self.moved_by.total()


@dataclass
class _Memory:
    sizes: dict = field(default_factory=dict)
    """Of the live storages, by their identity."""
    total: int = 0

    def resize(self, key, size):
        self.total += size - self.sizes.get(key, 0)
        self.sizes[key] = size

    def release(self, key):
        self.total -= self.sizes.pop(key)


_open = []
_memory = _Memory()


def live_bytes():
    """Of all storages on the device. A kernel's own workspace, and an allocator's gaps, are not in it."""
    return _memory.total


def note_storage(storage):
    """This storage of the host, new or resized, is the device's memory for as long as it lives."""
    if id(storage) not in _memory.sizes:
        weakref.finalize(storage, _memory.release, id(storage)).atexit = False
    _memory.resize(id(storage), storage.nbytes())
    for count in _open:
        count.peak_bytes = max(count.peak_bytes, _memory.total)


def is_counting():
    return bool(_open)


@contextmanager
def counting():
    """Gives a `Count` of what happens inside. Blocks may be nested."""
    count = Count(peak_bytes=live_bytes())
    _open.append(count)
    try:
        yield count
    finally:
        _open.remove(count)


def note(name, *, launches=0, waits=0, uploads=0, downloads=0, moved=0):
    for count in _open:
        if launches:
            count.operators[name] += launches
        if waits:
            count.waited_at[name] += waits
        if moved:
            count.moved_by[name] += moved
        count.uploads += uploads
        count.downloads += downloads
