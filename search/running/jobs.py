"""What the driver hands a worker, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import models
from models.types import Labels
from search.store.records import Record


@dataclass(frozen=True)
class Block:
    """The rows of one sample, put where workers can fetch them. Many trials share a block."""

    key: str
    handle: Any = field(compare=False)


@dataclass(frozen=True)
class Order:
    """One trial, with all that a worker needs to run it."""

    record: Record
    """Filled with what is known beforehand."""
    config: models.Config
    labels: Labels
    blocks: Mapping[str, Block]
    """By the fields of `models.Task`."""
    seed: int
    cutoffs: Mapping[int, float] | None
    """For some epochs, the best merit so far that the trial needs in order to go on."""
    merit_to_keep: float
    """With at least this merit on validation rows, its weights and a sample of its `h` are kept."""
    may_resume: bool


@dataclass(frozen=True)
class Rules:
    """What is the same for all the trials of a run."""

    metric: str
    keep_models: bool
    timeout: float | None
    checkpoint_every: float
    threads: int
    gpus: float

    @property
    def timeout_message(self) -> str:
        return f"timed out: it ran for more than {self.timeout:g} s (search.timeout)"


@dataclass(frozen=True)
class Train:
    orders: Sequence[Order]


@dataclass(frozen=True)
class Encode:
    recipe: models.FeatureRecipe
    texts: Sequence[str]


Job = Train | Encode


@dataclass
class Report:
    records: list[Record] = field(default_factory=list)
    """For the first of the job's orders. A job that runs long leaves the others for later."""
    checkpointed: set[str] = field(default_factory=set)
    features: NDArray[np.float32] | None = None
    trouble: str | None = None
    """A fault that is no trial's own, such as a full disk. It stops the run."""
    is_last: bool = False
    """The worker can do no more, and must be replaced."""
