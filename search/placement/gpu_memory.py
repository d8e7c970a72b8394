"""Each GPU's memory: what other programs leave of it, and what running jobs are expected to hold."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from search.placement.allocation import (
    LEAST_ROOM,
    Allocation,
    Needs,
    Request,
    nearly_all,
    room_on_gpu,
    roomiest_first,
    worker_bytes,
    workers_on_gpu,
    workers_sharing,
)
from search.vocabulary import Card, Place

_NOTABLY_MORE = 1.25
_REFUSED_SECONDS = 30.0


@dataclass
class _Gpu:
    card: Card
    ours: float
    """The bytes that other programs leave."""
    workers: int = 0
    """How many may work on it now."""
    own: dict[int, float] = field(default_factory=dict)
    """What each of its workers holds between jobs."""
    held: list[float] = field(default_factory=list)
    refused_until: float = 0.0
    """On the monotonic clock."""
    is_draining: bool = False
    was_overfilled_by_us: bool = False
    is_gone: bool = False
    """Its last news is of a worker that died, perhaps with its node."""


class GpuMemory:
    def __init__(self, request: Request, allocation: Allocation, needs: Needs) -> None:
        self.working: set[Place] = set()
        """The GPUs that take jobs at the moment."""
        self.broken: set[Place] = set()
        self._request, self._needs = request, needs
        self._allocation = allocation
        self._most = workers_sharing(allocation.gpus or 1)
        self._gpus: dict[Place, _Gpu] = {}
        for card in roomiest_first(allocation):
            self._of(Place(card.uuid, card))

    def observe(self, place: Place, worker: int, card: Card, ran_short: bool = False) -> bool:
        """A worker with no job has looked at its GPU. Gives whether others may have taken what was ours.

        NVML cannot always tell their memory from that of our running jobs. So after a first shortage
        the GPU takes no job until those have ended, and the next look shows whose it was.
        """
        gpu = self._of(place)
        before, gpu.card, gpu.own[worker], gpu.is_gone = gpu.ours, card, card.own or 0.0, False
        least = min(card.free + sum(gpu.own.values()), card.memory)
        gpu.ours = max(before, least) if gpu.held else least
        gpu.workers = self._workers_for(gpu)
        if gpu.held:
            gpu.is_draining |= ran_short and not gpu.was_overfilled_by_us
            return gpu.is_draining
        was_squeezed = gpu.ours < nearly_all(before) or not gpu.workers
        if gpu.is_draining or was_squeezed:
            gpu.is_draining, gpu.was_overfilled_by_us = False, not was_squeezed
        return was_squeezed

    def refuse(self, place: Place) -> None:
        """A worker could not start there, as when another program has a GPU that allows only one."""
        self._of(place).refused_until = time.monotonic() + _REFUSED_SECONDS

    def leave(self, place: Place, worker: int, was_lost: bool) -> None:
        if gpu := self._gpus.get(place):
            gpu.own.pop(worker, None)
            gpu.is_gone |= was_lost

    def has_jobs(self, place: Place) -> bool:
        return bool(self._of(place).held)

    def workers(self, place: Place) -> int:
        return self._of(place).workers

    def workers_now(self) -> int:
        """How many of the allocation's have room."""
        with_room = sum(gpu.workers for gpu in self._gpus.values()) if self._gpus else math.inf
        return int(min(self._allocation.workers, with_room))

    def capacity(self, place: Place) -> float:
        gpu = self._of(place)
        return max(room_on_gpu(gpu.ours, gpu.workers or 1, self._needs.weights), LEAST_ROOM)

    def share(self, place: Place) -> float:
        """What is each worker's when all are busy. Only a single trial may need more."""
        return self.capacity(place) // (self.workers(place) or 1)

    def held_for(self, place: Place, needed: float) -> float:
        """A job that needs more than there is gets the whole GPU, and tries in smaller batches."""
        return min(needed, self.share(place) if self._request.gpus_per_trial else self.capacity(place))

    def room(self, place: Place, passed: float = 0.0) -> float:
        """What a new job may hold. `passed` is the need of a more urgent job that has to wait.

        That one must fit as soon as the jobs of its own size have ended, or small ones would starve it.
        """
        held = self._of(place).held
        if held and self._of(place).is_draining:
            return -math.inf
        small = sum(each for each in held if each <= self.share(place))
        return self.capacity(place) - max(sum(held), passed + small)

    def suits(self, place: Place, estimated: float, too_little: float) -> bool:
        """Whether a trial should run here and not wait for a GPU with more. `too_little` has failed it."""
        ours = self.ours(place)
        if ours < _NOTABLY_MORE * too_little and not self.is_the_most(place):
            return False
        return estimated <= self.capacity(place) or all(
            self.ours(other) < _NOTABLY_MORE * ours for other in self.working
        )

    def ours(self, place: Place) -> float:
        return self._of(place).ours

    def is_the_most(self, place: Place) -> bool:
        """No GPU could offer a trial notably more, even if all other programs left."""
        there = (gpu for at, gpu in self._gpus.items() if not (gpu.is_gone or at in self.broken))
        sizes = (gpu.card.memory for gpu in there)
        return self.ours(place) >= nearly_all(max(sizes, default=0.0))

    def fraction(self, place: Place, held: float) -> float:
        """The share of its GPU that a job keeps from others."""
        fitting = min(self.capacity(place) // held if held else self._most, self.workers(place)) or 1
        return self._allocation.gpus if fitting >= self._most else 1 / fitting

    def hold(self, place: Place, held: float) -> None:
        self._of(place).held.append(held)

    def release(self, place: Place, held: float) -> None:
        self._of(place).held.remove(held)

    def left(self, places: Iterable[Place]) -> str:
        """In words, what other programs leave of these."""
        return "; ".join(
            f"another program has {gpu.card.name}" + ", which allows only one" * gpu.card.is_exclusive
            if _is_taken(gpu)
            else f"{gpu.card.name} has {gpu.ours / 1e9:.1f} of {gpu.card.memory / 1e9:.0f} GB free"
            for gpu in sorted(map(self._of, places), key=lambda gpu: gpu.card.name)
        )

    def _of(self, place: Place) -> _Gpu:
        if place not in self._gpus:
            gpu = self._gpus[place] = _Gpu(place.card, place.card.free)
            gpu.workers = self._workers_for(gpu)
        return self._gpus[place]

    def _workers_for(self, gpu: _Gpu) -> int:
        card, needs = gpu.card, self._needs
        # One that seems too small for a worker even when it is empty is still tried.
        if _is_taken(gpu) or gpu.ours < min(worker_bytes(needs), nearly_all(card.memory)):
            return 0
        if card.is_exclusive:
            return 1
        if time.monotonic() < gpu.refused_until:  # Those that have started go on.
            return sum(map(bool, gpu.own.values()))
        if self._request.gpus_per_trial or self._request.workers:
            return max(min(round(self._most * gpu.ours / nearly_all(card.memory)), self._most), 1)
        return min(workers_on_gpu(needs, gpu.ours, self._request.fuse), self._most)


def _is_taken(gpu: _Gpu) -> bool:
    return time.monotonic() < gpu.refused_until and not (gpu.held or any(gpu.own.values()))
