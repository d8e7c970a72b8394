"""What a machine has: its cores, memory and GPUs. Found without torch, which is slow to import.

Only what is ours counts: all of the machine, or what a container or a SLURM job was given.
"""

import math
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import psutil
import pynvml

from search.placement import torch_build
from search.placement.nvml import all_cards, driver
from search.vocabulary import Card

_CPU_INFO = Path("/proc/cpuinfo")
_PCI = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
"""The last is ARM's."""

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MEBIBYTE = 2**20


@dataclass(frozen=True)
class Node:
    cpus: float
    ray_gpus: int | None = None
    """How many a Ray that exists gives out. A run's own is given only the sound ones."""
    memory: float = math.inf
    cards: tuple[Card, ...] = ()
    """All that it has, also those with a fault."""
    cpu_half: str | None = None

    @property
    def gpus(self) -> int:
        return len(self.usable) if self.ray_gpus is None else self.ray_gpus

    @property
    def usable(self) -> list[Card]:
        """Where NVML knows of none, Ray's word counts: it may have been told of GPUs of another make."""
        sound = [card for card in self.cards if not card.fault]
        if sound or any(card.uuid for card in self.cards):
            return sound
        return [Card()] * (self.ray_gpus or 0)


def this_machine(is_thorough: bool = False) -> Node:
    """With `is_thorough`, torch is asked about every GPU, which takes seconds."""
    visible, hidden = nvidia_cards(is_thorough)
    cards = (*visible, *hidden) or _other_makes()
    return Node(cores(), None, memory(), cards, _cpu_half())


def nvidia_cards(is_thorough: bool = False) -> tuple[list[Card], list[Card]]:
    """Those that this process may use, and the others."""
    try:
        cards = all_cards()
    except pynvml.NVMLError as error:
        return _without_driver(error), []
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    if _forbids_gpus():
        visible, cause = [], "SLURM gave this job no GPU. Ask for one with --gres=gpu:1"
    else:
        visible = cards if named is None else _named(cards, named)
        cause = f"CUDA_VISIBLE_DEVICES is {named!r}"
    hidden = [replace(card, fault=cause) for card in cards if card not in visible]
    return torch_build.judged(visible, driver(), named, is_thorough), hidden


def _named(cards: Sequence[Card], named: str) -> list[Card]:
    """As CUDA reads the variable: up to the first name that it does not know."""
    names = [name.strip() for name in named.split(",")]
    has_other_order = len({card.model for card in cards}) > 1 and names[0].isdecimal()
    # Unless told otherwise, CUDA counts from the GPU that it thinks fastest. Only it can say which.
    if (
        has_other_order
        and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        and torch_build.installed().cuda
    ):
        uuids = torch_build.ask_torch(named).uuids
        if all(any(card.uuid.endswith(uuid) for card in cards) for uuid in uuids):
            names = [card.uuid for uuid in uuids for card in cards if card.uuid.endswith(uuid)] or names
    found = []
    for name in names:
        is_uuid = name.startswith(("GPU-", "MIG-"))
        matching = [
            c for c in cards if (c.uuid.startswith(name) if is_uuid else c.number.split(":")[0] == name)
        ]
        if not matching:
            break
        found.append(matching[0])
    return found


def _without_driver(error: pynvml.NVMLError) -> list[Card]:
    """Nothing, where the machine has no GPU either."""
    if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        cause = "the NVIDIA driver was updated, and the old one still runs. Restart the machine"
    elif not _has_nvidia_card():
        return []
    elif error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
        cause = "there is no NVIDIA driver. Install one, or start the container with --gpus all"
    else:
        cause = (
            f"the NVIDIA driver does not answer ({error}). Restart the machine, or install the driver anew"
        )
    return [Card(fault=cause)]


def _has_nvidia_card() -> bool:
    return any(
        vendor.read_text().strip() == _NVIDIA
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in _PCI.glob("*/vendor")
    )


def _other_makes() -> tuple[Card, ...]:
    if torch_build.installed().is_for_rocm:
        cure = "To try them, which is untested, start Ray with `ray start --head` and add --address auto"
        return (Card(model="AMD", fault=f"episweep itself finds only NVIDIA's GPUs. {cure}"),)
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        cure = "`episweep cluster submit` runs a study on another machine's"
        return (Card(model="Apple", fault=f"episweep trains only on GPUs with CUDA. {cure}"),)
    return ()


def _cpu_half() -> str | None:
    with suppress(OSError), _CPU_INFO.open() as lines:
        flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
        return "bf16" if _BF16_FLAGS.intersection(flags.split()) else None
    return None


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


def _forbids_gpus() -> bool:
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
