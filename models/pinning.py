"""Holds methods' sources and encoders' revisions still, so that an edit cannot reach a run half-way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

Found = TypeVar("Found")

_PINS: ContextVar[dict[object, Any] | None] = ContextVar("pins", default=None)


@contextmanager
def as_first_read() -> Iterator[None]:
    """Inside this, a method's or an encoder's name keeps the meaning that it had when it was first read."""
    token = _PINS.set({})
    try:
        yield
    finally:
        _PINS.reset(token)


def pinned(read: Callable[[str, Path], Found]) -> Callable[[str, Path], Found]:
    @wraps(read)
    def once(name: str, base: Path) -> Found:
        pins = _PINS.get()
        if pins is None:
            return read(name, base)
        if (read, name, base) not in pins:
            pins[read, name, base] = read(name, base)
        return pins[read, name, base]

    return once
