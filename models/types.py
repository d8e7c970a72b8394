"""The vocabulary of a trial: what goes in and what comes out. Imports without torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from models.settings.config import Config

OUT_OF_MEMORY = "memory ran out"


@dataclass(frozen=True)
class Labels:
    """The classes, their label words and their tree."""

    names: tuple[str, ...]
    words: tuple[tuple[str, ...], ...]
    coarse_names: tuple[str, ...]
    coarse_words: tuple[tuple[str, ...], ...]
    coarse_of: tuple[int, ...]


@dataclass(frozen=True)
class Rows:
    """Labelled texts. The arrays may be read-only views of shared memory."""

    texts: Sequence[str]
    labels: NDArray[np.int64]
    weights: NDArray[np.float64] | None = None
    """Each row's weight in the metrics, when a balanced sample stands for an unbalanced split."""
    features: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)
    """Frozen features by the key of their recipe. Those that are absent are computed."""


@dataclass(frozen=True)
class Task:
    """The rows of one trial. A tuning trial has no test rows."""

    labels: Labels
    train: Rows
    validation: Rows
    test: Rows | None = None
    pool: Rows | None = None
    """More rows of the training split. Their labels are read only when they are acquired."""
    unknown_validation: Rows | None = None
    unknown_test: Rows | None = None
    """Rows of classes that are not among `labels`. Only `ood_auroc` counts them."""


@dataclass(frozen=True)
class Hooks:
    """How the caller follows, stops and resumes a training."""

    should_stop: Callable[[int, Mapping[str, float]], bool] | None = None
    """Given the epochs done and their validation scores; true ends the trial as pruned."""
    load_checkpoint: Callable[[], bytes | None] | None = None
    save_checkpoint: Callable[[bytes], None] | None = None
    checkpoint_seconds: float = 120.0
    """A checkpoint is saved at the end of an epoch once this long has passed since the last."""
    recall: Callable[[int, Mapping[str, float]], object] | None = None
    """When a trial resumes, this is given each epoch of its checkpoint, as `should_stop` was given it."""


@dataclass(frozen=True)
class TrialSpec:
    """One trial of the several that `run_trials` is given."""

    config: "Config"
    task: Task
    seed: int
    hooks: Hooks = Hooks()


@dataclass(frozen=True)
class Predictions:
    """A model's answers on the scored rows, in their order."""

    probabilities: NDArray[np.float32]
    """[rows, classes], averaged over the epistemic indices."""
    joint_nll: NDArray[np.float32]
    """[rows]: the joint NLL of the pair that each row starts. Its mean is the metric."""


@dataclass(frozen=True)
class Outcome:
    """What a trial found."""

    validation: Mapping[str, float]
    test: Mapping[str, float]
    """Empty when the task has no test rows."""
    curves: Sequence[Mapping[str, float]]
    """An entry an epoch: `epoch` (from 1), `loss`, `loss_<term>` and `val_<metric>`."""
    epochs_run: int
    pruned: bool
    labels_used: int
    """Training labels that were read, acquired ones included."""
    predictions: Predictions | None
    """On the test rows."""
    h: NDArray[np.float32] | None
    """[test rows, size]: the vectors that the classes were scored from."""
    weights: Callable[[], bytes]
    """Gives the trained parameters as safetensors. The model stays in memory for as long as this is held."""
    fused: int = 1
    """How many trials began as one model with this one, itself included."""
    split_because: str = ""
    """Why its group was made smaller: `OUT_OF_MEMORY`, or what a head does that cannot be fused."""
    answers: "Answers | None" = None
    """On the test rows, with their uncertainties."""
    unknown_answers: "Answers | None" = None
    """The same on those of unknown classes."""


@dataclass(frozen=True)
class Answers:
    """A model's answers on texts, in their order. Entropies are in nats."""

    prediction: NDArray[np.int64]
    """[rows]: a position in `Labels.names`."""
    probabilities: NDArray[np.float32]
    """[rows, classes], averaged over the epistemic indices."""
    total: NDArray[np.float32]
    """[rows]: the entropy of `probabilities`."""
    aleatoric: NDArray[np.float32]
    """[rows]: the mean entropy under each index."""
    epistemic: NDArray[np.float32]
    """[rows]: total less aleatoric. Zero for a plain model."""
    variance: NDArray[np.float32]
    """[rows]: each class's variance of probability over the indices, summed. Zero for a plain model."""
    novelty: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    """[rows]: higher for a text that seems to be of no known class. The setting `novelty` defines it."""
    h: NDArray[np.float32] | None = None
    """[rows, size]: the vectors that the classes were scored from, if they were asked for."""
