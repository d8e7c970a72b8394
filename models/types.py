"""The vocabulary of a trial: what goes in and what comes out. Imports without torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    labels: NDArray[Any]
    """[rows] of positions in `Labels.names`, or of numbers. Several are [rows, classes] of 0 and 1."""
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
    lasting_folder: Callable[[], Path | None] | None = None
    """A place for a function's files that outlasts the worker. Without one they go into checkpoints."""
    keep_folder: Callable[[Path], None] | None = None
    """Given a function's folder once it has returned."""


@dataclass(frozen=True)
class TrialSpec:
    """One trial of the several that `run_trials` is given."""

    config: "AnyConfig"
    task: Task
    seed: int
    hooks: Hooks = Hooks()
    metrics: "Sequence[str | OwnMetric]" = ()
    """To measure beside `SCORES`."""


def _absent() -> NDArray[np.float32]:
    return np.empty(0, np.float32)


@dataclass(frozen=True)
class Predictions:
    """A model's answers on some rows, in their order. What was not measured is empty."""

    prediction: NDArray[Any]
    """In the form of `Rows.labels`."""
    probabilities: NDArray[np.float32]
    """[rows, classes], averaged over the epistemic indices. Numbers have no classes. The rest are [rows]."""
    total: NDArray[np.float32] = field(default_factory=_absent)
    """The entropy of `probabilities`, in nats."""
    aleatoric: NDArray[np.float32] = field(default_factory=_absent)
    """The mean entropy under each index."""
    epistemic: NDArray[np.float32] = field(default_factory=_absent)
    """Total less aleatoric. Zero for a plain model."""
    variance: NDArray[Any] = field(default_factory=_absent)
    """Over the indices: of the number, or of each class's probability, summed. Zero for a plain model."""
    novelty: NDArray[np.float32] = field(default_factory=_absent)
    """Higher for a text that seems to be of no known class. The setting `novelty` defines it."""
    nll: NDArray[np.float32] = field(default_factory=_absent)
    joint_nll: NDArray[np.float32] = field(default_factory=_absent)
    """Of the pair that each row starts. Its mean is the metric."""
    h: NDArray[np.float32] | None = None
    """[rows, size]: the vectors that the classes were scored from, if they were asked for."""

    @property
    def spread(self) -> NDArray[Any]:
        """A number's standard deviation over the indices."""
        return np.asarray(np.sqrt(self.variance))


@dataclass
class Outcome:
    """What a trial found."""

    weights: Callable[[], bytes]
    """Gives the trained parameters as safetensors. The model stays in memory for as long as this is held."""
    labels_used: int
    """Training labels that were read, acquired ones included."""
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    predicted: dict[str, Predictions] = field(default_factory=dict)
    """Both are by the names in `Task.parts`. A pruned trial is not tested."""
    curves: list[dict[str, float]] = field(default_factory=list)
    """An entry an epoch: `epoch` (from 1), `loss`, `loss_<term>` and `val_<metric>`."""
    pruned: bool = False
    fused: int = 1
    """How many trials began as one model with this one, itself included."""
    split_because: str = ""
    """Why its group was made smaller: `OUT_OF_MEMORY`, or what a head does that cannot be fused."""
    metric_errors: list[str] = field(default_factory=list)
    """Why a user's metric gave no score, where it failed."""

    @property
    def validation(self) -> dict[str, float]:
        return self.scores.get("validation", {})

    @property
    def test(self) -> dict[str, float]:
        return self.scores.get("test", {})

    @property
    def predictions(self) -> Predictions | None:
        """On the test rows."""
        return self.predicted.get("test")

    @property
    def epochs_run(self) -> int:
        return len(self.curves)
