"""The trials that wait for a worker, by urgency and by shape."""

import heapq
from collections.abc import Callable, Hashable, Iterator

from search.planning.estimate import gpu_seconds
from search.vocabulary import PendingTrial


class TrialQueue:
    """Adding or taking a trial costs the logarithm of the number that wait."""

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
