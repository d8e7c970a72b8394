"""Reaching other nodes of a Ray: asking what each has, and giving its workers the driver's files.

The files travel through Ray's object store. For an encoder, the hub is tried first.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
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
from search.placement import machines
from search.placement.machines import Node

_ANSWER_SECONDS = 60.0

RETRY_PAUSES = (2.0, 10.0)
_PIECE = 32 << 20
"""Bytes. Every node may be asking the head at once."""


def _call_on(node: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Gives Ray's handle of the answer. It asks for no CPU, since a head node may have none to give."""
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=there).remote(*arguments)


def ray_nodes() -> dict[str, Node]:
    """By their ids, with the cores and GPUs that Ray may give out, and nothing else."""
    return {node["NodeID"]: _as_counted(node, Node(0, 0)) for node in _alive()}


def described_nodes() -> list[Node]:
    """Also with their memory and their GPUs. Ray knows neither, so each node is asked."""
    here, nodes = ray.get_runtime_context().get_node_id(), _alive()
    asked = {
        node["NodeID"]: _call_on(node["NodeID"], machines.this_machine)
        for node in nodes
        if node["NodeID"] != here or node["Resources"].get("GPU")  # This process may see other GPUs.
    }
    found = {} if here in asked else {here: machines.this_machine()}
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=_ANSWER_SECONDS)
    for name, answer in asked.items():
        with suppress(ray.exceptions.RayError):  # One that has just left is no reason to stop.
            found[name] = ray.get(answer, timeout=0)
    return [_as_counted(node, found.get(node["NodeID"], Node(0, 0))) for node in nodes]


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _as_counted(node: dict[str, Any], machine: Node) -> Node:
    gpus, name = int(node["Resources"].get("GPU", 0)), node["NodeManagerHostname"]
    fault = f"Ray was started with {gpus} of the node's GPUs"
    cards = (
        replace(card, node=name, fault=card.fault or (fault if place >= gpus else None))
        for place, card in enumerate(machine.cards)
        if card.number or not gpus  # Ray may have found GPUs that NVML cannot.
    )
    return replace(machine, cpus=node["Resources"].get("CPU", 0), ray_gpus=gpus, cards=tuple(cards))


def _attempt(folder: Folder, method: str, *arguments: Any) -> Any:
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
        result = ray.get(_call_on(self._node, _attempt, self._folder, method, *arguments))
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
