"""Several models, called as one. A head is written for one trial, and `torch.vmap` runs it for all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from models.lifting import fused_call
from models.products import aligned, stacked, unpadded
from models.streams import Stream
from models.train.features import Features
from models.train.model import Classifier, Inputs, Model
from models.train.operators import HeadOperators
from models.train.parts import Parts, Place
from models.train.reader import Reader, Texts


class _Differs:
    """Stands for a setting that differs between the trials and cannot be a tensor."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object) -> NoReturn:
        raise NotImplementedError(f"it reads the setting {self._name}, which differs between the trials")

    __eq__ = __bool__ = __hash__ = __str__ = __index__ = __iter__ = _refuse


class Stack:
    """The models must be one of the groups that `alike` gives, unless their heads are never called.

    It is valid until one of them is restored or solved, or learns in another stack.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        self.models, self.first, self.device = models, models[0], models[0].device
        classifiers = [model for model in models if isinstance(model, Classifier)]
        self.reader = None
        if self.first.learned:
            configs = [model.config for model in classifiers]
            self.reader = Reader(configs, [model.learned for model in models], self.device)
        self.terms = sorted({term for model in classifiers for term in model.head.context.terms})
        """The loss terms that any of them keeps. All of them compute these."""
        self.tensors: dict[str, Tensor] = {}
        """The heads', by name: [trials, ...]. A lone head has none, and is simply called."""
        self._parts: list[Parts] = []
        self.calls_heads = len(models) == 1 or not classifiers[0].config.traits.has_prototypes
        if len(models) > 1 and self.calls_heads:
            self._parts = [Parts(model) for model in classifiers]
            self._stack_parts()
            self._stack_settings(classifiers[0])

    def __len__(self) -> int:
        return len(self.models)

    def _stack_parts(self) -> None:
        for name, first in self._parts[0].values.items():
            values: list[Any] = [parts.values.get(name, first) for parts in self._parts]
            if isinstance(first, Tensor):
                if any(value is not first for value in values) or first.requires_grad:
                    self.tensors[name] = aligned(stacked([value.detach() for value in values]))
            elif len(set(values)) > 1:
                self.tensors[name] = torch.tensor(values).to(self.device, non_blocking=True)
        self._mapped = [(place, name) for name, place in self._parts[0].places if name in self.tensors]

    def _stack_settings(self, first: Classifier) -> None:
        context = first.head.context
        self._fixed: list[tuple[Place, Any]] = [
            (Place(vars(first.head), "context"), replace(context, terms=frozenset(self.terms)))
        ]
        for name in {name for model in self.models for name in model.config.values}:
            values = [model.config.values[name] for model in self.models if name in model.config.values]
            place = Place(vars(context.settings), name)
            if all(value == values[0] for value in values):
                if name not in place.holder:
                    self._fixed.append((place, values[0]))
            elif isinstance(values[0], float):
                every = [model.config.values.get(name, values[0]) for model in self.models]
                self.tensors[f"settings.{name}"] = torch.tensor(every).to(self.device, non_blocking=True)
                self._mapped.append((place, f"settings.{name}"))
            else:
                self._fixed.append((place, _Differs(name)))

    def share_memory(self) -> None:
        """Each head's tensors become views of the stacked ones, so it gets what a call writes to them."""
        for trial, parts in enumerate(self._parts):
            for name, tensor in parts.values.items():
                if isinstance(tensor, Tensor) and name in self.tensors:
                    tensor.data = unpadded(self.tensors[name][trial], tensor)

    def joined(self, each: Sequence[Inputs]) -> Features | Texts:
        """Each model's own inputs, for as many rows."""
        return Texts(self.reader, cast(Any, each)) if self.reader else Features(cast(Any, each))

    def call(
        self,
        function: Callable[..., tuple[Tensor, ...]],
        streams: Sequence[Stream],
        *arguments: Tensor,
        training: bool = False,
    ) -> tuple[Tensor, ...]:
        """`function` takes a model and one trial's tensors. Here all have a first axis of trials."""
        operators = HeadOperators(streams)
        if self.first.head.training != training:
            self.first.head.train(training)
        if len(self) == 1:
            with streams[0].drawing(), nullcontext() if self.device.type == "cpu" else operators:
                results = function(self.first, *(argument.squeeze(0) for argument in arguments))
            return tuple(result.unsqueeze(0) for result in results)

        def one_trial(*tensors: Tensor) -> tuple[Tensor, ...]:
            own = zip(self._mapped, tensors[len(arguments) :], strict=True)
            lent = [*self._fixed, *((place, tensor) for (place, _), tensor in own)]
            with _lending(lent), fused_call(len(self)), operators:
                return function(self.first, *tensors[: len(arguments)])

        return torch.vmap(one_trial)(*arguments, *(self.tensors[name] for _, name in self._mapped))

    def check_unchanged(self) -> None:
        """Calls run the first model's code alone, so whatever that keeps in Python the others would lack."""
        if not self._parts:
            return
        before, now = self._parts[0], Parts(cast(Classifier, self.first))
        numbers = {name for name, value in before.values.items() if isinstance(value, float)}
        changed = {name for name, _ in before.facts.items() ^ now.facts.items()}
        for name in changed or {name for name in numbers if now.values[name] != before.values[name]}:
            raise NotImplementedError(f"it changes {name.removeprefix('head.')} as it runs")


@contextmanager
def _lending(lent: Sequence[tuple[Place, Any]]) -> Iterator[None]:
    """Puts values in the first model's places for the length of a call."""
    own = {place: place.holder[place.key] for place, _ in lent if place.key in place.holder}
    for place, value in lent:
        place.holder[place.key] = value
    try:
        yield
        for place in (place for place, value in lent if place.holder.get(place.key) is not value):
            raise NotImplementedError(f"it changes {place.key} as it runs")
    finally:
        for place, _ in lent:
            if place in own:
                place.holder[place.key] = own[place]
            else:
                del place.holder[place.key]
