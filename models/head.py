"""What every method implements: a head from the encoder's vectors to class scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor, nn

from models.encoders.description import Encoder
from models.errors import ModelError
from models.settings.declaration import Setting
from models.targets import ONE_CLASS, Target
from models.types import Labels


class Output(NamedTuple):
    """A head's answer on some rows."""

    logits: Tensor
    """[indices, rows, classes]. A plain model may leave out the first axis."""
    h: Tensor
    """[rows, size]: the vectors that the classes were scored from."""


@dataclass(frozen=True)
class Context:
    """What a head is built from. It holds no rows, so a saved model can be built again."""

    settings: SimpleNamespace
    """The settings that are read, as attributes."""
    labels: Labels
    encoder: Encoder
    views: int
    """The vectors that a text gives: one for each mask of each template, then any layer means."""
    terms: frozenset[str]
    """The loss terms that are not dropped."""
    target: Target = ONE_CLASS
    """Where `target.has_several`, labels are [rows, classes] of 0 and 1, and each logit gets a sigmoid.
    Without `target.has_classes` there is one output, and labels are numbers of mean 0 and variance 1."""

    @property
    def classes(self) -> int:
        return len(self.labels.names)

    @property
    def size(self) -> int:
        """The length of each vector."""
        return self.encoder.size(getattr(self.settings, "pooling", None))

    @property
    def width(self) -> int:
        """The length of a text's vectors side by side."""
        return self.views * self.size


class Sample(Protocol):
    """Features before any training, each [rows, views, size] and computed when first asked for."""

    @property
    def train(self) -> Tensor: ...

    @property
    def labels(self) -> Tensor:
        """Those of the training rows."""

    @property
    def unlabelled(self) -> Tensor:
        """Those of the pool, or of the training rows if there is none."""

    def of(self, texts: Sequence[str]) -> Tensor:
        """Runs the encoder on other texts."""


class Head(nn.Module):
    """Whatever a head fits or draws at random must be a parameter or a buffer, so that it is saved.

    The class attributes declare a user's method. Built-in methods are declared in `settings/methods.py`.
    """

    settings: ClassVar[Sequence[Setting]] = ()
    terms: ClassVar[Sequence[str]] = ()
    defaults: ClassVar[Mapping[str, Any]] = {}
    cloze: ClassVar[bool] = False
    epistemic: ClassVar[bool] = False
    writes: ClassVar[Sequence[str]] = ()

    can_be_padded: ClassVar[bool] = False
    """Zeros after the end of its tensors' axes change nothing, so heads of several sizes can be stacked."""
    index_limit: int | None = None
    """Set while a rough score is enough: an epistemic head may then use only this many indices."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context

    def prepare(self, sample: Sample) -> None:
        """Looks at the data before training. Any submodule with such a method is prepared first."""

    def forward(self, x: Tensor) -> Output:
        """`x` is [rows, views, size]."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def losses(self, x: Tensor, output: Output, labels: Tensor) -> Mapping[str, Tensor]:
        """A scalar for each term in `context.terms`. The weights are applied outside.

        Cross-entropy is added too, unless `terms` lists `classification` and this gives it.
        """
        return {}

    def undecayed(self) -> Iterable[Tensor]:
        """The parameters that `l2` leaves alone."""
        return ()

    def fit(self, x: Tensor, labels: Tensor) -> None:
        """Fits the head to frozen features outright, for a method declared with an exact fit."""
        raise NotImplementedError


def checked(output: object, head: Any, rows: int) -> Output:
    """What a head gave for so many rows, always with an axis of indices."""
    classes = head.context.classes
    if not isinstance(output, Output) or output.logits.shape[-2:] != (rows, classes):
        raise ModelError(
            f"{type(head).__name__}.forward must return models.Output(logits, h), with logits "
            f"of shape [rows, classes] or [indices, rows, classes]: here {rows} rows, {classes} classes"
        )
    return Output(output.logits[None], output.h) if output.logits.ndim == 2 else output
