"""How much of this machine is ours: all of it, or what a container or a SLURM job was given."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MEBIBYTE = 2**20


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = []
    for group in _groups("cpu"):
        found = _numbers(group / "cpu.max") or _numbers(
            group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        )
        if found and found[0] > 0:
            quotas.append(max(found[0] // found[1], 1))
    return min(allowed, _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or allowed, *quotas)


def memory() -> float:
    """In bytes."""
    limits = [
        limit
        for group in _groups("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
        for limit in _numbers(group / name)
    ]
    job = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * (_slurm("CPUS_ON_NODE") or cores())
    return min(psutil.virtual_memory().total, job * _MEBIBYTE or math.inf, *limits)


def forbids_gpus() -> bool:
    """SLURM names a job's GPUs in variables. A job that was given none may still see other people's."""
    named = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
    return "SLURM_JOB_ID" in os.environ and not any(name in os.environ for name in named)


def _slurm(name: str) -> int:
    """Zero where it sets no limit."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _groups(controller: str) -> Iterator[Path]:
    """This process's control groups and all above them, in both of Linux's layouts. Every limit holds."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.is_file() else ():
        _, controllers, own = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = PurePosixPath(own.lstrip("/"))
            yield from (_GROUPS / controllers / each for each in (path, *path.parents))


def _numbers(*files: Path) -> list[int]:
    """Empty where a file is missing, or says `max`."""
    with suppress(OSError, ValueError):
        return [int(word) for file in files for word in file.read_text().split()]
    return []
