"""Which trials a free worker takes, and how many as one group. It does no input or output."""

import heapq
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from search.placement.allocation import Allocation, Needs, Request, worker_bytes
from search.placement.gpu_memory import GpuMemory
from search.planning.demand import Demand
from search.planning.work import core_seconds, gpu_seconds
from search.vocabulary import PendingTrial, Place, may_be_a_gpus

_CPU_GROUP_BYTES = 1e9
"""Part of what the allocation leaves for each worker."""
_MOST_CROWDED_OUT = 4


class TrialQueue:
    """The trials that wait, by urgency and by shape. Adding or taking one takes logarithmic time."""

    def __init__(self, fuse: int | None) -> None:
        self._fuse = fuse
        self._by_urgency: dict[bool, list[PendingTrial]] = {True: [], False: []}
        """Heads, and the others. A trial that was taken stays until it comes to the top."""
        self._by_kind: dict[Hashable, list[PendingTrial]] = {}
        self.heads = 0
        self.trials = 0
        self.gpu_seconds = 0.0
        """What they would all take on a GPU, in full groups."""

    def add(self, pending: PendingTrial) -> None:
        heapq.heappush(self._by_urgency[pending.demand.is_head], pending)
        heapq.heappush(self._by_kind.setdefault(pending.kind, []), pending)
        self._count(pending, 1)

    def first(self, is_head: bool) -> PendingTrial | None:
        """The most urgent head, or the most urgent trial that trains the encoder."""
        heap = self._by_urgency[is_head]
        # The most urgent of all that wait is also the first of its kind.
        while heap and self._by_kind.get(heap[0].kind, [None])[0] is not heap[0]:
            heapq.heappop(heap)
        return heap[0] if heap else None

    def take(self, first: PendingTrial, admits: Callable[[PendingTrial], bool]) -> list[PendingTrial]:
        """What `first` gave, and then others of its kind by urgency, until `admits` refuses one."""
        heap = self._by_kind[first.kind]
        group = [heapq.heappop(heap)]
        while heap and admits(heap[0]):
            group.append(heapq.heappop(heap))
        if not heap:
            del self._by_kind[first.kind]
        for pending in group:
            self._count(pending, -1)
        return group

    def keep(self, is_pending: Callable[[PendingTrial], bool]) -> None:
        """Drop the others."""
        for kind, heap in list(self._by_kind.items()):
            for pending in heap:
                if not is_pending(pending):
                    self._count(pending, -1)
            self._by_kind[kind] = sorted(filter(is_pending, heap))
        self._by_kind = {kind: heap for kind, heap in self._by_kind.items() if heap}

    def kinds(self) -> Iterator[tuple[PendingTrial, int]]:
        """The most urgent trial of each kind, and how many of that kind wait."""
        return ((heap[0], len(heap)) for heap in self._by_kind.values())

    def _count(self, pending: PendingTrial, sign: int) -> None:
        self.trials += sign
        self.heads += sign * pending.demand.is_head
        size = pending.demand.group_size(self._fuse, gpu=True)
        self.gpu_seconds += sign * gpu_seconds(pending.demand.work, size)


@dataclass(frozen=True)
class Bounds:
    """What the run as a whole allows the next group."""

    work: float = math.inf
    """In seconds of a typical core, without fusing."""
    gpu_seconds_left: float = 0.0
    """Until the longest job that now runs on a GPU should end."""
    turns_ahead: float = math.inf
    """How many tuning numbers, or final seeds, a trial may be ahead of the most urgent in its group."""


@dataclass(frozen=True)
class Group:
    """Trials that go to a worker as one batched model."""

    members: Sequence[PendingTrial]
    memory: float
    """What it holds of its GPU."""
    had_the_most: bool = False
    """No GPU could have offered it more."""

    @property
    def first(self) -> PendingTrial:
        return self.members[0]

    @property
    def work(self) -> float:
        return sum(_work(member.demand) for member in self.members)

    def seconds(self, gpu: bool) -> float:
        """As estimated, for a typical device."""
        seconds, size = gpu_seconds if gpu else core_seconds, len(self.members)
        return sum(seconds(member.demand.work, size) for member in self.members)


class Placement:
    def __init__(self, request: Request, allocation: Allocation, needs: Needs) -> None:
        self.allocation = allocation
        self.queue = TrialQueue(request.fuse)
        self.gpus = GpuMemory(request, allocation, needs)
        self._worker_bytes = worker_bytes(needs)
        self._fuse = request.fuse
        self._has_gpus = bool(allocation.gpus)
        self._demands: dict[str, Demand] = {}
        """Of every trial that has not ended, whether it is queued or not."""
        self._work = 0.0
        self._sizes: dict[tuple[Hashable, bool], int] = {}
        """The largest group from now on, for a shape on CPUs or on GPUs."""
        self._fitting: dict[tuple[Hashable, Place], int] = {}
        """The same, where a place's memory has been too little."""
        self._least_memory: dict[int, float] = {}
        """For the cells whose estimate has proved too low."""
        self._timed = {False: [1.0, 1.0], True: [1.0, 1.0]}
        """Seconds that groups took, and their estimates, on CPUs and on GPUs."""

    def add(self, pending: PendingTrial) -> None:
        """Queue a trial that is new, or was taken and has not ended."""
        if pending.trial.id not in self._demands:
            self._demands[pending.trial.id] = pending.demand
            self._work += _work(pending.demand)
        self.queue.add(pending)

    def forget(self, trial_id: str) -> None:
        """The trial has ended, or is no longer pending."""
        if demand := self._demands.pop(trial_id, None):
            self._work -= _work(demand)

    def fair_share(self, workers: int, running: float = 0.0) -> float:
        """The work beyond which a job would leave another device with none. `running` is on this one now.

        The workers of one GPU count as one, since it is quicker with one group than with its halves.
        """
        devices = max(self.allocation.devices(workers), len(self.gpus.working), 1)
        return (self._work / devices - running) * (1 - 1e-6)

    def has_more_groups_than(self, count: int) -> bool:
        """If every group were as large as it may be."""
        groups = (
            math.ceil(trials / self._size(first, self._has_gpus)) for first, trials in self.queue.kinds()
        )
        return any(total > count for total in accumulate(groups, initial=0))

    def is_beside_gpus(self, place: Place) -> bool:
        return self._has_gpus and place.gpu is None

    def has_work_for_a_cpu(self, gpu_workers: int, gpu_seconds_left: float) -> bool:
        """Whether a core would be done with the next head before the GPUs are done with the rest."""
        first = self.queue.first(is_head=True)
        return first is not None and _work(first.demand) <= self._work_for_a_cpu(
            gpu_workers, gpu_seconds_left
        )

    def next_group(self, place: Place, bounds: Bounds, workers: int) -> Group | None:
        """None if nothing that waits may run there now. `workers` leaves out CPU workers beside GPUs."""
        head, other = self._first(place, is_head=True), self._first(place, is_head=False)
        if self.is_beside_gpus(place):
            allowed = self._work_for_a_cpu(workers, bounds.gpu_seconds_left)
            if head is None or _work(head.demand) > allowed:
                return None
            # A group stops growing once it has passed its bound, so it gets the room for one trial less.
            return self._gather(head, place, _CPU_GROUP_BYTES, bounds, allowed - _work(head.demand))
        passed = 0.0
        for first in sorted(filter(None, (head, other))):
            if place.gpu is None:
                # A quarter is left for best epochs.
                spare = 0.75 * self.allocation.host_room if self._fuse else 0
                return self._gather(first, place, _CPU_GROUP_BYTES + spare, bounds)
            room = self.gpus.room(place, passed)
            if self._memory(first, 1, place) <= room:
                return self._gather(first, place, min(room, self.gpus.share(place)), bounds)
            passed = self._memory(first, 1, place)
        return None

    def lacks_room(self, place: Place) -> bool:
        """Whether the GPU can take none of the trials that wait, even when it has no other job."""
        firsts = (self._first(place, is_head) for is_head in (True, False))
        return not self.gpus.workers(place) or bool(self.queue.trials and not any(firsts))

    def lack_of_room(self, places: Collection[Place]) -> str:
        too_little = min((first.too_little for first, _ in self.queue.kinds()), default=0.0)
        if too_little > self._worker_bytes:
            return f"a trial needs more than {too_little / 1e9:.1f} GB, and {self.gpus.left(places)}"
        return f"a worker needs {self._worker_bytes / 1e9:.1f} GB, and {self.gpus.left(places)}"

    def expected_seconds(self, group: Group, gpu: bool) -> float:
        return group.seconds(gpu) * self._pace(gpu)

    def observe(self, group: Group, gpu: bool, seconds: float) -> None:
        self._timed[gpu][0] += seconds
        self._timed[gpu][1] += group.seconds(gpu)

    def shrink(self, group: Group, gpu: bool, size: int) -> None:
        """No later group of this shape, on this kind of device, is larger."""
        key = (group.first.demand.shape, gpu)
        self._sizes[key] = max(min(size, self._sizes.get(key, size)), 1)

    def shrink_on(self, group: Group, place: Place, size: int) -> None:
        key = (group.first.demand.shape, place)
        self._fitting[key] = min(size, self._fitting.get(key, size))

    def could_have_more(
        self, pending: PendingTrial, group: Group, place: Place, error: str | None, was_squeezed: bool = False
    ) -> bool:
        """The trial ran out of memory by itself, on a GPU. If it can be given more, it will be."""
        is_alone = not self.gpus.has_jobs(place)
        if group.had_the_most and is_alone and not self.gpus.is_the_most(place):
            # What seems another program's, time after time, is its own: torch does not count all memory.
            pending.crowded_out += 1
            if pending.crowded_out >= _MOST_CROWDED_OUT:
                return False
        if was_squeezed:
            return True
        if not pending.needs_whole_gpu:
            pending.needs_whole_gpu = True
            if not pending.demand.is_head:  # Its cell's others share a GPU with half as many.
                cell, held = pending.slots[0].cell, max(group.memory, self.gpus.share(place))
                self._least_memory[cell] = max(2 * held, self._least_memory.get(cell, 0.0))
            return True
        pending.too_little = self.gpus.ours(place)
        return may_be_a_gpus(error) and not self.gpus.is_the_most(place)

    def _first(self, place: Place, is_head: bool) -> PendingTrial | None:
        """The most urgent of its sort that suits the place."""

        def suits(pending: PendingTrial) -> bool:
            return self.gpus.suits(place, 0.0 if is_head else pending.demand.memory.of(1), pending.too_little)

        first = self.queue.first(is_head)
        if first is None or place.gpu is None or suits(first):
            return first
        others = (each for each, _ in self.queue.kinds() if each.demand.is_head == is_head)
        return min(filter(suits, others), default=None)

    def _gather(
        self, first: PendingTrial, place: Place, room: float, bounds: Bounds, most_work: float = math.inf
    ) -> Group:
        size = self._size(first, place.gpu is not None)
        size = min(size, self._fitting.get((first.demand.shape, place), size))
        stage, turn = first.rank[:2]
        count, work, largest = 1, _work(first.demand), first
        host, host_room = first.demand.memory.host, self.allocation.host_room

        def admits(pending: PendingTrial) -> bool:
            nonlocal count, work, largest, host
            is_near = bounds.turns_ahead == math.inf or pending.rank[:2] <= (stage, turn + bounds.turns_ahead)
            bigger = max(largest, pending, key=lambda each: each.demand.memory.each)
            kept = pending.demand.memory.host
            fits = bigger.demand.memory.of(count + 1) <= room and (not kept or host + kept <= host_room)
            if count >= size or work >= min(bounds.work, most_work) or not (is_near and fits):
                return False
            count, work, largest, host = count + 1, work + _work(pending.demand), bigger, host + kept
            return True

        members = self.queue.take(first, admits)
        if len(members) == 2 and place.gpu is None and self._fuse is None:
            # On a CPU, stacking costs more than a second trial saves.
            self.queue.add(members.pop())
        if place.gpu is None:
            return Group(members, 0.0)
        return Group(members, self._memory(largest, count, place), self.gpus.is_the_most(place))

    def _size(self, first: PendingTrial, gpu: bool) -> int:
        if first.needs_whole_gpu:
            return 1
        size = first.demand.group_size(self._fuse, gpu)
        return min(size, self._sizes.get((first.demand.shape, gpu), size), first.most or size)

    def _memory(self, pending: PendingTrial, count: int, place: Place) -> float:
        if pending.needs_whole_gpu:
            return self.gpus.capacity(place)
        least = self._least_memory.get(pending.slots[0].cell, 0.0)
        needed = self.gpus.held_for(place, max(pending.demand.memory.of(count), least))
        return min(needed, self.gpus.share(place)) if pending.demand.is_head else needed

    def _pace(self, gpu: bool) -> float:
        took, estimated = self._timed[gpu]
        return took / estimated

    def _work_for_a_cpu(self, gpu_workers: int, gpu_seconds_left: float) -> float:
        queued = self.queue.gpu_seconds * self._pace(gpu=True) / max(gpu_workers, 1)
        return max(queued, gpu_seconds_left) / self._pace(gpu=False)


def _work(demand: Demand) -> float:
    return core_seconds(demand.work)
