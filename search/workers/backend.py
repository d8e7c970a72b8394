"""All that passes between the driver and its workers: jobs, reports, events, and what a backend must do."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import models
from cluster.autoscaler import Outlook
from cluster.storage import Folder
from models.metrics.own import OwnMetric
from models.settings.whole import AnyConfig
from models.types import Labels, Rows
from search.placement.allocation import Allocation, Needs
from search.planning.trials import Hardware
from search.scheduling.best_seeds import BestSeeds
from search.scheduling.cell_search import Rungs
from search.store.manifest import Slot
from search.store.records import Record
from search.vocabulary import Card, Place, TrialsWithFiles

LOOK_SECONDS = 3.0


@dataclass(frozen=True)
class Rules:
    """What is the same for all the trials of a run."""

    metric: str
    keep_models: bool
    timeout: float | None
    checkpoint_every: float
    threads: int
    gpus: float
    working_folder: str = ""
    """The driver's. A function runs there too, if its node has that folder."""

    @property
    def timeout_message(self) -> str:
        return f"timed out: it ran for more than {self.timeout:g} s (search.timeout)"


@dataclass(frozen=True)
class TrialInputs:
    """All that a worker needs to run one trial."""

    record: Record
    """Filled with what is known beforehand."""
    slots: Sequence[Slot]
    config: AnyConfig
    labels: Labels
    blocks: Mapping[str, str]
    """For each of `models.Task.parts`, a key of the job's blocks."""
    seed: int
    pruner: Rungs | None
    may_resume: bool
    metrics: Sequence[str | OwnMetric] = ()
    test_groups: Mapping[str, NDArray[np.int32]] = field(default_factory=dict)
    """As in `RowSource`."""


@dataclass(frozen=True)
class Train:
    groups: Sequence[Sequence[TrialInputs]]
    """They run one after another."""
    blocks: Mapping[str, Any]
    """A *block* is some rows with their features. These are the handles by which a worker fetches them."""
    keeper: BestSeeds
    """The best scores of its cells so far. A worker writes only a model that beats them."""
    gpus: float
    """The share of a GPU that the job keeps from others."""


@dataclass(frozen=True)
class Encode:
    recipe: models.FeatureRecipe
    texts: Sequence[str]


Job = Train | Encode


@dataclass
class GroupReport:
    records: list[Record] = field(default_factory=list)
    """One for each trial, or none if several failed as a whole."""
    timed_out: bool = False
    """That is how they failed."""
    out_of_memory: set[str] = field(default_factory=set)
    """The trials that failed for lack of memory."""
    split_because: dict[str, int] = field(default_factory=dict)
    """Each reason why the group ran as smaller ones, and how large those were."""


@dataclass
class JobReport:
    groups: list[GroupReport] = field(default_factory=list)
    """For the first of the job's groups. A job that runs long leaves the others for later."""
    wrote: TrialsWithFiles = field(default_factory=TrialsWithFiles)
    features: NDArray[np.float32] | None = None
    trouble: str | None = None
    """A fault that is no trial's own, such as a full disk. The worker's node is set aside."""
    gpu_trouble: str | None = None
    """The same, where only its GPU is."""
    card: Card | None = None
    """Its GPU, after the job."""
    ran_short: bool = False
    """Of memory, even if smaller groups then did."""
    was_refused: bool = False
    """Other programs left no room to start CUDA, whatever NVML says."""
    is_last: bool = False
    """The worker can do no more, and must be replaced."""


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
    report: JobReport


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
