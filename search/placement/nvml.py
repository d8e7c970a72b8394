"""What NVIDIA's management library (NVML) says of each GPU. Asking takes no memory on any of them."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pynvml

from search.vocabulary import Card

_handles: dict[str, Any] = {}
"""By UUID. NVML would refuse to look one up once any GPU is lost."""


@dataclass(frozen=True)
class Driver:
    version: str
    cuda: tuple[int, int]
    """The latest that it runs."""


@cache
def driver() -> Driver:
    """Raises NVMLError where there is none, or it does not answer."""
    pynvml.nvmlInit()
    cuda = pynvml.nvmlSystemGetCudaDriverVersion_v2()
    return Driver(pynvml.nvmlSystemGetDriverVersion(), (cuda // 1000, cuda % 1000 // 10))


def all_cards() -> list[Card]:
    """Whatever CUDA_VISIBLE_DEVICES says. Raises as `driver` does."""
    driver()
    found: list[Card] = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            found += map(seen_now, _cards_at(index))
        except pynvml.NVMLError as error:
            found.append(Card(number=str(index), fault=_silent(error)))
    return found


def seen_now(card: Card) -> Card:
    """With its memory and mode at this moment."""
    if not card.uuid:
        return card
    try:
        handle = _handles[card.uuid]
        # A GPU that shares the CPU's memory does not tell it.
        memory = _if_told(pynvml.nvmlDeviceGetMemoryInfo, handle)
        mode = None if ":" in card.number else _if_told(pynvml.nvmlDeviceGetComputeMode, handle)
        processes = _if_told(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
    except pynvml.NVMLError as error:
        return replace(card, fault=_silent(error))
    if memory:
        card = replace(card, memory=memory.total, used=memory.total - memory.free)
    if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        cure = f"sudo nvidia-smi -i {card.number} -c DEFAULT"
        card = replace(card, fault=f"its compute mode forbids all programs. To allow them: {cure}")
    return replace(
        card,
        is_exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        own=next((each.usedGpuMemory for each in processes if each.pid == os.getpid()), None),
    )


def _cards_at(index: int) -> Iterator[Card]:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    whole = Card(
        capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
        number=str(index),
        model=pynvml.nvmlDeviceGetName(handle),
        uuid=_uuid_of(handle),
    )
    mig = _if_told(pynvml.nvmlDeviceGetMigMode, handle)
    if not mig or mig[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        yield whole
        return
    slices = list(_slices(handle))
    for place, each in enumerate(slices):
        names = {"model": pynvml.nvmlDeviceGetName(each), "uuid": _uuid_of(each)}
        yield replace(whole, number=f"{index}:{place}", **names)
    if not slices:
        cure = f"sudo nvidia-smi -i {index} -mig 0"
        yield replace(whole, fault=f"MIG is on, and it has no slices. To turn MIG off: {cure}")


def _uuid_of(handle: Any) -> str:
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    _handles[uuid] = handle
    return uuid


def _slices(handle: Any) -> Iterator[Any]:
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        try:
            yield pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
        except pynvml.NVMLError_NotFound:
            continue


def _if_told(question: Callable[[Any], Any], handle: Any) -> Any:
    """Sandboxes, WSL and slices refuse some questions, each with an error of its own."""
    try:
        return question(handle)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED):
            raise
        return None


def _silent(error: Exception) -> str:
    return f"the driver cannot reach it ({error}). Restarting the machine often mends that"
