"""The driver's files, for workers on other nodes: they travel through Ray's object store.

An encoder, or a path that a setting names, reaches a node from the hub or else in this way.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import models
from cluster.storage import Folder
from models.encoders.description import Encoder
from models.settings.paths import NamedPath
from search.caching import cache_root

RETRY_PAUSES = (2.0, 10.0)
_PIECE = 32 << 20
"""Bytes. Every node may be asking the head at once."""


def _call(folder: Folder, method: str, *arguments: Any) -> Any:
    try:
        return getattr(folder, method)(*arguments)
    except OSError as error:
        return OSError(str(error))


class Relay:
    """A folder as the driver sees it. A bucket, or a folder of this very node, is reached directly."""

    def __init__(self, folder: Folder, node: str) -> None:
        self._folder = folder
        self._node = node

    @property
    def is_direct(self) -> bool:
        return not self._folder.is_local or ray.get_runtime_context().get_node_id() == self._node

    def local_path(self, name: str) -> Path | None:
        return self._folder.local_path(name) if self.is_direct else None

    def read(self, name: str) -> bytes | None:
        return self._do("read", name)

    def read_part(self, name: str, start: int, length: int) -> bytes:
        return self._do("read_part", name, start, length)

    def write(self, name: str, content: bytes) -> None:
        self._do("write", name, content)

    def _do(self, method: str, *arguments: Any) -> Any:
        if self.is_direct:
            return getattr(self._folder, method)(*arguments)
        # A head node may have no CPUs to give.
        task = ray.remote(_call).options(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(self._node, soft=False)
        )
        result = ray.get(task.remote(self._folder, method, *arguments))
        if isinstance(result, OSError):
            raise result
        return result


def bring_encoder(encoder: Encoder | NamedPath, source: Relay, sizes: Mapping[str, int]) -> str | None:
    """The folder of this node's copy of the driver's files. None if the hub's cache has the encoder."""
    for pause in RETRY_PAUSES:
        with suppress(Exception):
            return _bring(encoder, source, sizes)
        time.sleep(pause)
    return _bring(encoder, source, sizes)


def _bring(encoder: Encoder | NamedPath, source: Relay, sizes: Mapping[str, int]) -> str | None:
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


def _copy(source: Relay, name: str, size: int, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    with partial.open("wb") as file:
        for start in range(0, size, _PIECE):
            file.write(source.read_part(name, start, _PIECE))
    partial.replace(target)
