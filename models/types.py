"""The vocabulary of a trial: what goes in and what comes out. Imports without torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from models.metrics.own import OwnMetric
    from models.settings.whole import AnyConfig

OUT_OF_MEMORY = "memory ran out"
PAIR_JOINER = "\x1f"
"""Stands between the two sides of a pair, which travels as one text."""


def pair(text: str, other: str) -> str:
    """Two texts in the form that `Rows` holds them in, for a model of pairs."""
    return PAIR_JOINER.join(side.replace(PAIR_JOINER, " ") for side in (text, other))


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
    """[rows] of positions in `Labels.names`; or with several labels to a row, [rows, classes] of 0 and 1."""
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
    further: Mapping[str, Rows] = field(default_factory=dict)
    """Further test rows, as `test:NAME`. Their rows of unknown classes are `unknown_test:NAME`."""

    @classmethod
    def of(cls, labels: Labels, parts: Mapping[str, Rows]) -> "Task":
        own = {name: rows for name, rows in parts.items() if ":" not in name}
        return cls(labels, **own, further={name: parts[name] for name in parts if name not in own})

    @property
    def parts(self) -> dict[str, Rows]:
        """All the rows that it has, by name."""
        return {name: rows for name, rows in vars(self).items() if isinstance(rows, Rows)} | {**self.further}

    @property
    def tests(self) -> list[str]:
        """The names of the parts that a trained model is tested on."""
        return [name for name, rows in self.parts.items() if name.startswith("test") and len(rows.labels)]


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

    config: "AnyConfig"
    task: Task
    seed: int
    hooks: Hooks = Hooks()
    metrics: "Sequence[str | OwnMetric]" = ()
    """To measure beside `SCORES`."""


@dataclass(frozen=True)
class Predictions:
    """A model's answers on the scored rows, in their order."""

    probabilities: NDArray[np.float32]
    """[rows, classes], averaged over the epistemic indices."""
    joint_nll: NDArray[np.float32]
    """[rows]: the joint NLL of the pair that each row starts. Its mean is the metric."""
    prediction: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """In the form of the labels."""


@dataclass(frozen=True)
class Tested:
    """What a trained model did on some rows."""

    scores: Mapping[str, float]
    predictions: Predictions
    answers: "Answers | None" = None
    unknown: "Answers | None" = None
    """On the rows of unknown classes that go with them."""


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
    further: Mapping[str, Tested] = field(default_factory=dict)
    """On each further set of test rows, by its name in `Task.further`."""
    validated: Predictions | None = None
    """Those that `validation` was measured on. None if they were made before the trial resumed."""
    metric_errors: Sequence[str] = ()
    """Why a user's metric gave no score, where it failed."""


@dataclass(frozen=True)
class Answers:
    """A model's answers on texts, in their order. Entropies are in nats."""

    prediction: NDArray[np.int64]
    """[rows] of positions in `Labels.names`; or with several labels to a row, [rows, classes] of 0 and 1."""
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
