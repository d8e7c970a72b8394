"""The run's workers as the driver knows them: where each is, and what it is doing."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from search.vocabulary import Place
from search.workers.backend import Host, Job


@dataclass
class PoolMember:
    number: int
    is_beside_gpus: bool
    place: Place | None = None
    """None until it has joined."""
    host: Host = field(default_factory=Host)
    is_active: bool = False
    """One that has joined and is not active is *parked*: its GPU or node has no room for it, or is set aside.

    It stays, or Ray would put the next worker in its place.
    """
    has_worked: bool = False
    """So it holds memory on its GPU."""
    job: Job | None = None
    since: float = field(default_factory=time.monotonic)
    """When it last took a job, or ended one."""

    @property
    def is_parked(self) -> bool:
        return self.place is not None and not self.is_active

    @property
    def is_idle(self) -> bool:
        return self.is_active and self.job is None


class Roster:
    def __init__(self) -> None:
        self.by_number: dict[int, PoolMember] = {}
        self._numbers = count()

    def __iter__(self) -> Iterator[PoolMember]:
        """Members may leave meanwhile."""
        return iter(list(self.by_number.values()))

    def add(self, is_beside_gpus: bool) -> int:
        number = next(self._numbers)
        self.by_number[number] = PoolMember(number, is_beside_gpus)
        return number

    def of_kind(self, is_beside_gpus: bool) -> list[PoolMember]:
        return [each for each in self if each.is_beside_gpus == is_beside_gpus]

    def starting(self) -> list[PoolMember]:
        return [each for each in self.of_kind(False) if each.place is None]

    def hosts(self) -> set[Host]:
        """The nodes that have a worker for any job."""
        return {each.host for each in self.of_kind(False) if each.is_active}

    def gpus(self, only_active: bool = True) -> set[Place]:
        return {m.place for m in self if m.place and m.place.gpu and (m.is_active or not only_active)}
