"""A worker's GPU. Nothing is put on it before the first job, and its faults are told from a trial's."""

import re
from dataclasses import replace

import torch

from models.runtime import is_out_of_memory
from search.placement.allocation import CONTEXT_BYTES
from search.placement.nvml import seen_now
from search.vocabulary import Card
from search.workers.trial_files import Trouble

_BUSY = "busy or unavailable"
_OF_THE_HARDWARE = re.compile("uncorrectable (ECC|NVLink) error")


class GpuTrouble(Trouble):
    """The node's other GPUs may be sound."""


class NoRoom(BaseException):
    """Other programs have the GPU, whatever NVML says."""


def device_of(card: Card | None) -> str:
    """A trial that was given no GPU can still see them all, and one of Ray's GPUs may be merely logical."""
    if card is None or not (card.uuid or card.fault or torch.cuda.is_available()):
        return "cpu"
    if (count := torch.cuda.device_count()) <= 1:
        return "cuda"
    uuids = (str(torch.cuda.get_device_properties(index).uuid) for index in range(count))
    return f"cuda:{next((index for index, uuid in enumerate(uuids) if card.uuid.endswith(uuid)), 0)}"


def empty_cache() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


class Gpu:
    def __init__(self, card: Card | None) -> None:
        """None for a worker that has none."""
        self._card = card
        self._device: str | None = None

    def open(self) -> str:
        """Gives torch's name for it. A process that cannot add two numbers there blames no trial for that."""
        if self._device is None:
            try:
                device = device_of(self._card)
                torch.ones(2, device=device).sum().item()
            except Exception as error:
                if is_out_of_memory(error) or _BUSY in str(error):
                    raise NoRoom from error
                raise GpuTrouble(f"torch cannot use it: {_first_line(error)}") from error
            self._device = device
        return self._device

    def look(self) -> Card | None:
        card = self._card and seen_now(self._card)
        if card and card.uuid and card.own is None and torch.cuda.is_initialized():
            return replace(card, own=CONTEXT_BYTES + torch.cuda.memory_reserved(device_of(card)))
        return card

    def spoilt_by(self) -> str | None:
        """After some errors, such as a failed assertion in a kernel, CUDA refuses all else in the process."""
        try:
            if self._device not in (None, "cpu"):
                torch.cuda.synchronize(self._device)
        except RuntimeError as error:
            return _first_line(error)
        return None

    def check(self, *errors: BaseException) -> None:
        """Raises if one of these, which ended trials, cannot be a trial's."""
        for error in errors if self._card else ():
            if _OF_THE_HARDWARE.search(str(error)):
                raise GpuTrouble(_first_line(error))


def _first_line(error: BaseException) -> str:
    """CUDA's errors go on with advice on debugging."""
    return f"{type(error).__name__}: {error}".splitlines()[0]
