"""What the driver asks of whatever starts workers, and what it hears from them."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from cluster.autoscaler import Outlook
from cluster.storage import Folder
from models.types import Rows
from search.placement.allocation import Allocation, Needs
from search.planning.hardware import Hardware
from search.vocabulary import Card, Job, Place, Report, Rules

LOOK_SECONDS = 3.0


@dataclass(frozen=True)
class Host:
    """A worker's node."""

    id: str = ""
    name: str = "this machine"
    memory: float = field(default=math.inf, compare=False)
    """In bytes."""
    gpus: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Joined:
    worker: int
    place: Place
    host: Host = Host()


@dataclass(frozen=True)
class Seen:
    """A worker with no job looks at its GPU every `LOOK_SECONDS`."""

    worker: int
    card: Card


@dataclass(frozen=True)
class Reported:
    worker: int
    report: Report


@dataclass(frozen=True)
class Lost:
    """The worker has died, or could not start."""

    worker: int
    cause: str


@dataclass(frozen=True)
class Stop:
    """The run cannot go on."""

    reason: str


WorkerEvent = Joined | Seen | Reported | Lost | Stop
Post = Callable[[WorkerEvent], None]
"""Hands an event to the driver. Any thread may call it."""


@dataclass(frozen=True)
class WorkerSetup:
    """What is the same for all the workers of a run."""

    rules: Rules
    allocation: Allocation
    folder: Folder
    encoders: Mapping[str, tuple[Folder, Mapping[str, int]]]
    """By revision: the driver's folder of each encoder and named path, and the sizes of its files."""


@dataclass(frozen=True)
class Capacity:
    """How many workers there may be at the moment."""

    fitting: int
    beyond: int = 0
    """More than fit. They wait, and so make a cluster grow."""
    beside_gpus: int = 0
    """CPU workers on the cores that those with GPUs leave idle."""
    nodes: int = 0
    """A cluster's nodes that can take workers. Those that are avoided count neither here nor above."""
    outlook: Outlook = field(default_factory=Outlook)
    most_on: Callable[[Host, bool], float] = field(default=lambda host, is_beside_gpus: math.inf, repr=False)
    """How many a node's memory has room for, on each GPU or else in all."""
    replaces_nodes: bool = False
    most_working: float = math.inf
    """What the user allows. Workers whose GPU has no room do not count."""


class Workers(Protocol):
    """The workers of a run that has begun. The driver numbers them."""

    in_driver: bool
    """`send` runs the job itself, and returns when it is done."""

    def capacity(self) -> Capacity: ...

    def describe(self) -> str:
        """What the machines have, for a message about workers that never came."""

    def share(self, rows: Rows) -> Any:
        """Put the rows where workers can fetch them, and give their handle."""

    def add(self, worker: int, is_beside_gpus: bool) -> None:
        """Start one more. `Joined` or `Lost` follows, once there is room for it."""

    def avoid(self, hosts: Collection[Host]) -> None:
        """Start no more on these nodes, until the next call."""

    def send(self, jobs: Mapping[int, Job | None]) -> None:
        """Give each idle worker its job. `Reported` or `Lost` follows. None ends it, joined or not."""


class Backend(Protocol):
    hardware: Hardware

    def allocate(self, needs: Needs) -> Allocation: ...

    def start(self, setup: WorkerSetup, post: Post) -> AbstractContextManager[Workers]:
        """All workers end with the context, also those that are busy."""
