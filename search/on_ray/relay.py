"""The driver's files, for workers on other nodes: they travel through Ray's object store."""

from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.storage import Folder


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
