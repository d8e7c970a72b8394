"""What a built head consists of, and so which heads one batched head can stand for."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from models.head import Context
from models.settings.shape import shared_settings
from models.train.model import Classifier, Model

_NOT_ATTRIBUTES = frozenset({"_parameters", "_buffers", "_modules", "training", "index_limit", "in_features"})
"""The last only repeats a weight's shape."""


@dataclass(frozen=True, eq=False)
class Place:
    """Where a module or the settings keep a value."""

    holder: dict[str, Any]
    key: str


class Parts:
    """Tensors and numbers with a fraction may differ between fused models. Their facts may not."""

    def __init__(self, model: Classifier) -> None:
        self._context, self._is_padded = model.head.context, model.head.can_be_padded
        self.values: dict[str, Tensor | float] = {}
        """By name. A tensor that is kept in several places has the name of the first."""
        self.places: list[tuple[str, Place]] = []
        """Where the head finds them."""
        self.facts: dict[str, Hashable] = {}
        self._names: dict[int, str] = {}

        for prefix, module in model.head.named_modules(prefix="head"):
            self._note_module(prefix, module)
        if model.config.source:
            # A built-in head has kept, as it was built, all that it needs of these.
            self.facts["labels"] = self._context.labels
            # The optimiser steps all the trials' points on the first one's manifold.
            for name, points in self.values.items():
                if manifold := getattr(points, "manifold", None):
                    numbers = [each.tolist() for each in manifold.state_dict().values()]
                    self.facts[f"{name}.manifold"] = _fact([type(manifold), numbers])
        shared = shared_settings(model.config)
        self.facts |= {f"settings.{name}": _fact(value) for name, value in shared.items()}

    def _note_module(self, prefix: str, module: nn.Module) -> None:
        self.facts[prefix] = _fact(type(module))
        for holder in (module._parameters, module._buffers, vars(module)):
            self._note(f"{prefix}.", holder)

    def _note(self, prefix: str, holder: dict[str, Any]) -> None:
        for key, value in holder.items():
            if key in _NOT_ATTRIBUTES or (isinstance(value, dict | set) and not value):
                continue
            name = prefix + key
            if isinstance(value, Tensor) and value.is_leaf:
                self.places.append((self._note_tensor(name, value), Place(holder, key)))
            elif isinstance(value, float):
                self.values[name], self.facts[name] = value, float
                self.places.append((name, Place(holder, key)))
            elif not isinstance(value, Context) and value is not self._context.settings:
                self.facts[name] = _fact(value)

    def _note_tensor(self, name: str, tensor: Tensor) -> str:
        first = self._names.setdefault(id(tensor), name)
        self.values[first] = tensor
        shape = tensor.ndim if self._is_padded else tensor.shape
        self.facts[name] = first, shape, tensor.dtype, tensor.device, tensor.requires_grad
        return first


def _fact(value: Any) -> Hashable:
    """Equal only for values that surely act alike."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(_fact, value))
    if isinstance(value, set | frozenset):
        return frozenset(map(_fact, value))
    return _fact(list(value.items())) if isinstance(value, dict) else ("object", id(value))


def alike(given: Sequence[Model]) -> list[list[int]]:
    """The positions of models of one shape, in groups that can be stacked. Each group's first has every part.

    A built-in head that drops a loss term lacks that term's parts, and can join one that has them.
    """
    models = [model for model in given if isinstance(model, Classifier)]
    if len(models) < 2 or models[0].config.traits.has_prototypes:
        return [[position] for position in range(len(given))]
    parts = [Parts(model) for model in models]
    groups: list[tuple[list[int], dict[str, Hashable]]] = []
    for position in sorted(range(len(models)), key=lambda position: -len(parts[position].values)):
        own = parts[position]
        for members, facts in groups:
            if models[position].config.source:
                joins = own.facts == facts
            else:
                joins = own.values.keys() <= parts[members[0]].values.keys() and all(
                    facts.get(name, fact) == fact for name, fact in own.facts.items()
                )
            if joins:
                members.append(position)
                facts |= own.facts
                break
        else:
            groups.append(([position], dict(own.facts)))
    return [members for members, _ in groups]
