"""How many workers run at once, and what each is given."""

import math
import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import psutil

from search.errors import StudyError

_WORKER_BYTES = {False: 1.5e9, True: 3.5e9}
"""What a worker with a base-size encoder needs, without and with that encoder being trained."""


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves it to episweep."""

    workers: int | None = None
    threads: int | None = None
    gpus_per_trial: float | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise StudyError("--workers cannot be negative")
        if self.threads is not None and self.threads < 1:
            raise StudyError("--threads must be at least 1")
        if self.gpus_per_trial is not None and not (
            self.gpus_per_trial == 0 or 0.01 <= self.gpus_per_trial <= 1
        ):
            raise StudyError("--gpus-per-trial must be 0, or from 0.01 to 1: a trial trains on one GPU")

    def uses_gpus(self, nodes: Sequence["Node"]) -> bool:
        return any(node.gpus for node in nodes) if self.gpus_per_trial is None else self.gpus_per_trial > 0


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: int
    memory: float = math.inf


@dataclass(frozen=True)
class Layout:
    workers: int
    """How many fit on the nodes that are there now."""
    threads: int
    cpus: float
    """What each worker reserves. It is under one where more workers were asked for than there are cores."""
    gpus: float


def default_gpus(trains_encoder: bool) -> float:
    """Trials that train only a head go four to a GPU."""
    return 1.0 if trains_encoder else 0.25


def lay_out(request: Request, nodes: Sequence[Node], trains_encoder: bool, may_grow: bool = False) -> Layout:
    """Divide the nodes among workers. With `may_grow`, nodes that are absent may yet come."""
    gpus = request.gpus_per_trial
    if gpus is None:
        gpus = default_gpus(trains_encoder) if request.uses_gpus(nodes) else 0.0
    usable = [node for node in nodes if node.cpus and (node.gpus or not gpus)]
    if not usable:
        if may_grow or not gpus:
            return Layout(0, request.threads or 1, request.threads or 1, gpus)
        raise StudyError(f"each trial asks for {gpus:g} of a GPU, but no GPU is visible")

    if gpus:
        seats = [node.gpus * math.floor(1 / gpus + 1e-9) for node in usable]
        if request.workers and request.workers > sum(seats) and not may_grow:
            raise StudyError(
                f"{request.workers} workers at {gpus:g} of a GPU each can never run at once: {sum(seats)} fit"
            )
    else:
        seats = [max(int(node.cpus // (request.threads or 1)), 1) for node in usable]
    if request.workers:
        # Spread in proportion, so that a GPU box with fewer workers still gives each its share of cores.
        wanted = min(request.workers, sum(seats)) if may_grow else request.workers
        seats = [math.ceil(wanted * count / sum(seats)) for count in seats]
    elif request.gpus_per_trial is None or not gpus:
        room = [int(min(node.memory / _WORKER_BYTES[trains_encoder], node.cpus)) for node in usable]
        floors = [node.gpus if gpus else 1 for node in usable]
        triples = zip(seats, room, floors, strict=True)
        seats = [max(min(count, most) // least, 1) * least for count, most, least in triples]

    if gpus and request.gpus_per_trial is None:
        # Ray fills one GPU before the next, so fewer workers than fit must each ask for more.
        sharing = max(math.ceil(count / node.gpus) for node, count in zip(usable, seats, strict=True))
        gpus = math.floor(100 / sharing) / 100

    cores_each = min(node.cpus / count for node, count in zip(usable, seats, strict=True))
    threads = request.threads or max(int(cores_each), 1)
    workers = min(sum(seats), request.workers or sum(seats))
    return Layout(workers, threads, min(threads, math.floor(cores_each * 100) / 100), gpus)


def this_machine() -> Node:
    return Node(_cores(), _visible_gpus(), psutil.virtual_memory().total)


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # A container's quota; "max" when it has none.
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, max(int(quota) // int(period), 1))
    return cores


def _visible_gpus() -> int:
    """Counted without importing torch, which a finished study has no need of."""
    if shutil.which("nvidia-smi") is None or metadata.version("torch").endswith("+cpu"):
        return 0
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return 0
    count = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return count
    names = [name.strip() for name in visible.split(",")]
    return sum(name.startswith(("GPU-", "MIG-")) or (name.isdigit() and int(name) < count) for name in names)
