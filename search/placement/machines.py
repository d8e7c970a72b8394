"""What a machine has: its cores, memory and GPUs. Found without torch, which is slow to import."""

import math
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from search.placement import allowance
from search.planning.hardware import least_half

_CPU_INFO = Path("/proc/cpuinfo")
_BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
"""The last is ARM's."""
_MEBIBYTE = 2**20


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: int
    memory: float = math.inf
    gpu_memory: float | None = None
    """In bytes, of its smallest GPU. None where that is not known."""
    gpu_half: str | None = "bf16"
    """The half precision that all its GPUs do natively. Those that do not say are taken to be recent."""
    cpu_half: str | None = None


def this_machine() -> Node:
    cards = _visible_gpus()
    sizes = [size for size, _ in cards if size is not None]
    return Node(
        allowance.cores(),
        len(cards),
        allowance.memory(),
        min(sizes) if cards and len(sizes) == len(cards) else None,
        least_half(["bf16", *(half for _, half in cards)]),
        _cpu_half(),
    )


def _cpu_half() -> str | None:
    with suppress(OSError), _CPU_INFO.open() as lines:
        flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
        return "bf16" if _BF16_FLAGS.intersection(flags.split()) else None
    return None


def _visible_gpus() -> list[tuple[float | None, str | None]]:
    """Each one's memory and half precision."""
    if shutil.which("nvidia-smi") is None or _torch_is_for_cpus() or allowance.forbids_gpus():
        return []
    # Drivers from before 2022 refuse a query that names the compute capability.
    rows = _query("uuid,memory.total,compute_cap") or [[*row, ""] for row in _query("uuid,memory.total")]
    cards = {row[0]: (_bytes(row[1]), _half(row[2])) for row in rows}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not cards:
        return list(cards.values())
    # CUDA may number the cards in another order than nvidia-smi does, so each counts as the least of them.
    sizes = [size for size, _ in cards.values()]
    half = least_half(half for _, half in cards.values())
    least = (None if None in sizes else min(filter(None, sizes)), half)
    found = []
    for name in (name.strip() for name in visible.split(",")):
        if name.startswith("GPU-"):
            found.append(next((card for uuid, card in cards.items() if uuid.startswith(name)), least))
        elif name.startswith("MIG-"):
            found.append((None, half))
        elif name.isdigit() and int(name) < len(cards):
            found.append(least)
    return found


def _torch_is_for_cpus() -> bool:
    try:
        return metadata.version("torch").endswith("+cpu")
    except metadata.PackageNotFoundError:
        return False


def _query(fields: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [[part.strip() for part in line.split(",")] for line in listing.splitlines()]
    return [row for row in rows if len(row) == len(fields.split(","))]


def _bytes(mebibytes: str) -> float | None:
    return (int(mebibytes) * _MEBIBYTE or None) if mebibytes.isdigit() else None


def _half(capability: str) -> str | None:
    """Tensor cores came with capability 7, and bf16 with 8. Any card can run fp16."""
    major = capability.partition(".")[0]
    if not major.isdigit():
        return "fp16"
    return "bf16" if int(major) >= 8 else "fp16" if int(major) == 7 else None
