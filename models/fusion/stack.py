"""Several built models, called as one."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from models.fusion.linear import aligned_empty
from models.fusion.operators import HeadOperators
from models.fusion.parts import Parts, Place
from models.lifting import fused_call
from models.streams import Streams
from models.train.classifier import Classifier

HeadFunction = Callable[..., tuple[Tensor, ...]]
"""Takes a model and one trial's tensors."""


class _Differs:
    """Stands for a setting that differs between the trials and cannot be a tensor."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object) -> NoReturn:
        raise NotImplementedError(f"it reads the setting {self._name}, which differs between the trials")

    __eq__ = __bool__ = __hash__ = __str__ = __index__ = __iter__ = _refuse


class Stack:
    """The models must be one of the groups that `alike` gives. A lone model is simply called.

    Each model's tensors become views of the stacked ones, so it stays whole, and can be saved at any time.
    """

    def __init__(self, models: Sequence[Classifier], streams: Streams) -> None:
        self.models, self.streams = models, streams
        self.first, self.device = models[0], models[0].device
        self.terms = sorted({term for model in models for term in model.head.context.terms})
        """The loss terms that any of them keeps. All of them compute these."""
        self.tensors: dict[str, Tensor] = {}
        """By name, [trials, ...]. A lone model has none."""
        if len(models) > 1:
            self._parts = [Parts(model) for model in models]
            self._mapped: list[tuple[Place, str]] = []
            self._fixed: list[tuple[Place, Any]] = []
            self._stack_parts()
            self._stack_settings()

    def __len__(self) -> int:
        return len(self.models)

    def _stack_parts(self) -> None:
        for name, first in self._parts[0].values.items():
            values = [parts.values.get(name, first) for parts in self._parts]
            if isinstance(first, Tensor):
                if any(value is not first for value in values) or first.requires_grad:
                    self.move(name, self._stacked(values).requires_grad_(first.requires_grad))
            elif len(set(values)) > 1:
                self.tensors[name] = self._numbers(values)
        self._mapped += [(place, name) for name, place in self._parts[0].places if name in self.tensors]

    def _stack_settings(self) -> None:
        context = self.first.head.context
        self._fixed.append(
            (Place(vars(self.first.head), "context"), replace(context, terms=frozenset(self.terms)))
        )
        for name in {name for model in self.models for name in model.config.values}:
            values = [model.config.values[name] for model in self.models if name in model.config.values]
            place = Place(vars(context.settings), name)
            if all(value == values[0] for value in values):
                if name not in place.holder:
                    self._fixed.append((place, values[0]))
            elif isinstance(values[0], float):
                every = [model.config.values.get(name, values[0]) for model in self.models]
                self.tensors[f"settings.{name}"] = self._numbers(every)
                self._mapped.append((place, f"settings.{name}"))
            else:
                self._fixed.append((place, _Differs(name)))

    def _numbers(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values).to(self.device, non_blocking=True)

    @torch.no_grad()
    def _stacked(self, tensors: Sequence[Any]) -> Tensor:
        stacked = torch.stack(list(tensors))
        return aligned_empty(stacked, *stacked.shape).copy_(stacked).detach() if stacked.is_cpu else stacked

    def move(self, name: str, stacked: Tensor) -> None:
        """From now on this holds the tensors of that name. It must hold their values already."""
        self.tensors[name] = stacked
        for parts, own in zip(self._parts, stacked.detach(), strict=True):
            tensor = parts.values.get(name)
            if isinstance(tensor, Tensor):
                tensor.data = own

    def train(self, mode: bool) -> None:
        for model in self.models if self.first.config.trains_encoder else [self.first]:
            if model.training != mode:
                model.train(mode)

    def call(self, function: HeadFunction, *arguments: Tensor) -> tuple[Tensor, ...]:
        """Each argument and each result has a first axis of trials."""
        operators = HeadOperators(self.streams)
        if len(self) == 1:
            with self.streams.of(0), nullcontext() if self.device.type == "cpu" else operators:
                results = function(self.first, *(argument.squeeze(0) for argument in arguments))
            return tuple(result.unsqueeze(0) for result in results)

        def one_trial(*tensors: Tensor) -> tuple[Tensor, ...]:
            own = zip(self._mapped, tensors[len(arguments) :], strict=True)
            lent = [*self._fixed, *((place, tensor) for (place, _), tensor in own)]
            with _Lending(lent), fused_call(len(self)), operators:
                return function(self.first, *tensors[: len(arguments)])

        return torch.vmap(one_trial)(*arguments, *(self.tensors[name] for _, name in self._mapped))

    def check_unchanged(self) -> None:
        """Calls run the first model's code alone, so whatever that keeps in Python the others would lack."""
        if len(self) == 1:
            return
        before, now = self._parts[0], Parts(self.first)
        numbers = {name for name, value in before.values.items() if isinstance(value, float)}
        changed = {name for name, _ in before.facts.items() ^ now.facts.items()}
        for name in changed or {name for name in numbers if now.values[name] != before.values[name]}:
            raise NotImplementedError(f"it changes {name.removeprefix('head.')} as it runs")


class _Lending:
    """Puts values in the first model's places for the length of a call."""

    def __init__(self, lent: Sequence[tuple[Place, Any]]) -> None:
        self._lent = lent

    def __enter__(self) -> None:
        self._own = {place: place.holder[place.key] for place, _ in self._lent if place.key in place.holder}
        for place, value in self._lent:
            place.holder[place.key] = value

    def __exit__(self, error: object, *_: object) -> None:
        replaced = [place.key for place, value in self._lent if place.holder.get(place.key) is not value]
        for place, _ in self._lent:
            if place in self._own:
                place.holder[place.key] = self._own[place]
            else:
                del place.holder[place.key]
        if replaced and error is None:
            raise NotImplementedError(f"it changes {replaced[0]} as it runs")
