"""The words of a run.

A *cell* is one combination of the compared values, and a *trial* is one training (`planning`).
A *setup* is every setting of a trial. A *point* is a value for each setting that is tuned.
A cell's *search* tries points a *generation* at a time, in trials whose *stage* is `tune`. The best is
then trained once for each seed, in *final* trials. A *repeat* does all of that afresh.
A *merit* is a score, signed so that more is better.
With *finalists*, the leading points are *rerun* on further rows before the best is chosen.
Under `decide`, repeats come in *rounds*, and a *look* at the scores after each says which cells go on.
A *slot* is a trial's place in the study: its cell, repeat, stage and seed. One trial may fill several.
A trial is *pending* from when the schedule asks for it until its *record* is stored. Then it has *ended*.
A *group* is some trials that train as one batched model. A *job* is some groups, or some texts to encode.
A *worker* is a process that runs one job at a time, and answers each with a *report*.
The *request* is the user's options. A study has *needs*, and one trial has a *demand*, of memory and time.
From those and the machines follows the *allocation*: how many workers there are, and what each reserves.
The *driver* is the process of `episweep run`. It alone has the schedule, and it alone writes records.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from models.metrics.declared import metric_of
from search.deciding.finals import Final
from search.planning.demand import Demand
from search.planning.trials import Hardware, Trial
from search.store.manifest import Slot


@dataclass(order=True, slots=True)
class PendingTrial:
    rank: tuple[int, ...]
    """The lowest is the most urgent: tuning number by number across the cells, then finals seed by seed.

    Under `decide`, that holds within a repeat, and the earlier repeat goes first.
    """
    trial: Trial = field(compare=False)
    slots: list[Slot] = field(compare=False)
    demand: Demand = field(compare=False)
    losses: int = field(default=0, compare=False)
    """How often it has lost a worker that ran nothing else."""
    most: int | None = field(default=None, compare=False)
    """The largest group that it may join, once one has failed as a whole."""
    needs_whole_gpu: bool = field(default=False, compare=False)
    """It has run out of memory on a GPU."""
    crowded_out: int = field(default=0, compare=False)
    """How often it has run out of memory alone, on a GPU that was empty when it began and not afterwards."""
    too_little: float = field(default=0.0, compare=False)
    """The bytes of a GPU that it had to itself, and that were not enough."""

    @property
    def kind(self) -> Hashable:
        """Equal for trials that may go in one group."""
        demand = self.demand
        return demand.shape, demand.is_head, demand.is_exact, self.most, self.needs_whole_gpu, self.too_little


def merit(metric: str, score: float) -> float:
    """The score, signed so that more is better."""
    return score if metric_of(metric).maximize else -score


class EndedTrial(NamedTuple):
    """The part of a record that the schedule needs."""

    status: str
    scores: tuple[float, ...]
    """On validation rows, for each of `Study.validation_scores`. Empty when the trial failed."""
    curve: tuple[float, ...] = ()
    """The merit after each epoch. Kept only for early stopping, and only if every epoch was scored."""
    epochs: int = 0
    error: str | None = None
    final: Final | None = None
    """A final trial's first metric on the test rows. Only `decide` reads it."""
    collapsed: bool = False
    """On its validation rows."""
    scaled_nll: float | None = None
    """The same, for a trial that gives probabilities."""


@dataclass(frozen=True)
class Card:
    """A GPU, or a MIG slice of one, as it was last seen. The defaults stand for one that nothing tells of."""

    memory: float = 8e9
    """In bytes, like `used` and `own`."""
    used: float = 0.0
    capability: tuple[int, int] = (8, 0)
    number: str = ""
    """As `nvidia-smi` counts. A slice has its GPU's and its own, as in `0:1`."""
    model: str = ""
    uuid: str = ""
    node: str = ""
    """The name of its machine, where there are several."""
    is_exclusive: bool = False
    """Only one process may use it at a time."""
    own: float | None = None
    """What the process that looked holds of it. In a container, NVML may not tell which that is."""
    fault: str | None = None
    """Why it cannot be used, and how to mend that."""

    @property
    def name(self) -> str:
        words = [f"GPU {self.number}" if self.number else "the GPU", self.model and f"({self.model})"]
        return " ".join(filter(None, [*words, self.node and f"of {self.node}"]))

    @property
    def free(self) -> float:
        return self.memory - self.used

    @property
    def half(self) -> str | None:
        """Tensor cores came with capability 7, and bf16 with 8."""
        return "bf16" if self.capability >= (8, 0) else "fp16" if self.capability >= (7, 0) else None

    def does(self, half: str | None) -> bool:
        return half is None or not Hardware(True, self.half).emulates(half)


@dataclass(frozen=True)
class Place:
    """Where a worker runs."""

    gpu: str | None = None
    """Equal for the workers that share a GPU. None for one that has none."""
    card: Card = field(default=Card(), compare=False)
    """As it was when the worker joined."""


def may_be_a_gpus(error: str | None) -> bool:
    """Whether a GPU could have caused this error. Any other is the trial's, or its node's."""
    return any(word in (error or "") for word in ("CUDA", "CUBLAS", "CUDNN", "cuDNN", "OutOfMemoryError"))


@dataclass
class TrialsWithFiles:
    """The ids of the trials that may have these files in the output."""

    checkpoint: set[str] = field(default_factory=set)
    model: set[str] = field(default_factory=set)
