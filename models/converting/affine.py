"""The head of a `probe` or an `mlp` as one or two affine maps, with all that is linear folded in."""

import copy
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.encoders.sentence_modules import sentence_vectors
from models.methods.mlp import Mlp
from models.targets.number import UNITS
from models.train.model import Classifier


class Affine(NamedTuple):
    """x Wᵀ + b, in double precision."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, function: Callable[[Tensor], Tensor], size: int) -> "Affine":
        """Reads an affine function off its values at the origin and at the unit vectors."""
        [bias] = function(torch.zeros(1, size, dtype=torch.float64))
        return cls((function(torch.eye(size, dtype=torch.float64)) - bias).T, bias)

    @classmethod
    def linear(cls, weight: Tensor) -> "Affine":
        return cls(weight.double(), torch.zeros(len(weight), dtype=torch.float64))

    def after(self, first: "Affine") -> "Affine":
        return Affine(self.weight @ first.weight, self.weight @ first.bias + self.bias)

    def times(self, factor: float) -> "Affine":
        return Affine(self.weight * factor, self.bias * factor)

    def over(self, factor: float) -> "Affine":
        """For inputs that are this many times too large."""
        return Affine(self.weight / factor, self.bias)

    def padded(self, outputs: int, inputs: int) -> "Affine":
        rows, columns = outputs - self.weight.shape[0], inputs - self.weight.shape[1]
        return Affine(
            nn.functional.pad(self.weight, (0, columns, 0, rows)), nn.functional.pad(self.bias, (0, rows))
        )

    def tensors(self, name: str) -> dict[str, Tensor]:
        return {f"{name}.weight": self.weight.float(), f"{name}.bias": self.bias.float()}


class Folded(NamedTuple):
    """logits = output(relu(hidden(pooled))), or output(pooled) if there is no hidden layer."""

    hidden: Affine | None
    output: Affine


@torch.no_grad()
def folded(model: Classifier, tensors: Mapping[str, Tensor]) -> Folded:
    """`tensors` hold those of any sentence modules."""
    head, size = copy.deepcopy(model.head).double(), model.config.encoder.hidden_size
    sentence, calibration = model.config.inputs[0].sentence, model.calibration
    doubled = {name: own.double() for name, own in tensors.items() if name.startswith("sentence.")}

    def views(pooled: Tensor) -> Tensor:
        return (sentence_vectors(sentence, doubled, pooled) if sentence else pooled)[:, None]

    if isinstance(head, Mlp):
        hidden = Affine.of(lambda pooled: head.hidden(head.standardizer(views(pooled))[:, 0]), size)
        output = Affine.of(head.output, head.output.in_features)
    else:
        hidden, output = None, Affine.of(lambda pooled: head(views(pooled)).logits, size)
    if UNITS in calibration:
        mean, deviation = calibration[UNITS].tolist()
        return Folded(hidden, Affine(deviation * output.weight, mean + deviation * output.bias))
    shifted = Affine(output.weight, output.bias + calibration.get("shift", 0))
    return Folded(hidden, shifted.times(1 / float(calibration.get("temperature", 1))))


def against_a_zero(count: int, size: int) -> Affine:
    """Gives back the first `count` of `size` values after their mean was taken off, if the last was 0."""
    weight = torch.eye(count, size)
    weight[:, -1] = -1
    return Affine.linear(weight)
