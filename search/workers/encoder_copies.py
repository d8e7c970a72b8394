"""How an encoder, or a path that a setting names, reaches another node: from the hub, or from the driver."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from filelock import FileLock

import models
from models.encoders.description import Encoder
from models.settings.paths import NamedPath
from search.caching import cache_root

RETRY_PAUSES = (2.0, 10.0)
_PIECE = 32 << 20
"""Bytes. Every node may be asking the head at once."""


class Source(Protocol):
    def read_part(self, name: str, start: int, length: int) -> bytes: ...


def bring_encoder(encoder: Encoder | NamedPath, source: Source, sizes: Mapping[str, int]) -> str | None:
    """The folder of this node's copy of the driver's files. None if the hub's cache has the encoder."""
    for pause in RETRY_PAUSES:
        with suppress(Exception):
            return _bring(encoder, source, sizes)
        time.sleep(pause)
    return _bring(encoder, source, sizes)


def _bring(encoder: Encoder | NamedPath, source: Source, sizes: Mapping[str, int]) -> str | None:
    folder = cache_root() / "encoders" / encoder.revision
    # A copy that has been begun shows that the hub was no help.
    if isinstance(encoder, Encoder) and encoder.folder is None and not folder.is_dir():
        with suppress(models.ModelError):
            models.fetch(encoder)
            return None
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        for name, size in sizes.items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                _copy(source, name, size, folder / name)
    return str(folder)


def _copy(source: Source, name: str, size: int, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    with partial.open("wb") as file:
        for start in range(0, size, _PIECE):
            file.write(source.read_part(name, start, _PIECE))
    partial.replace(target)
