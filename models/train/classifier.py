"""A reader and a head: the whole model of a trial."""

from collections.abc import Mapping
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn

from models.errors import ModelError
from models.head import Context, Head, Output, Sample
from models.methods.on_prototypes import OnPrototypes
from models.metrics.sums import Floats
from models.settings.config import Config
from models.train.live_reader import LiveReader
from models.train.readers import Reader
from models.types import Labels
from models.user_code.importing import load_class


class Classifier(nn.Module):
    shift: Tensor | None
    """Added to the logits, to move them to estimated class frequencies."""
    temperature: Tensor | None
    """Then they are divided by this."""
    thresholds: Floats | None
    """With several labels to a row, the probability from which each is predicted. They stay on the CPU."""

    def __init__(self, config: Config, labels: Labels, device: torch.device) -> None:
        super().__init__()
        self.config, self.labels, self.device = config, labels, device
        now = config.situation
        context = Context(
            settings=SimpleNamespace(**config.given),
            labels=labels,
            encoder=config.encoder,
            views=sum(recipe.views for recipe in config.inputs),
            terms=frozenset(term for term in config.method.terms if now.keeps(term)),
            target=config.target,
        )
        own = _head_class(config)
        self.head = (
            OnPrototypes(context, own) if config.method.stacks and now.has_prototypes else own(context)
        )
        self.reader = (LiveReader if config.trains_encoder else Reader)(config, device)
        shifts = config.settings.class_frequencies == "estimated"
        self.register_buffer("shift", torch.zeros(context.classes) if shifts else None)
        self.register_buffer("temperature", torch.ones(()) if config.settings.calibrate != "none" else None)
        self.thresholds = np.full(context.classes, 0.5, np.float32) if config.target.has_several else None
        self.to(device).eval()

    def answer(self, x: Tensor) -> Output:
        """The head's output, always with an axis of indices."""
        output = self.head(x)
        classes = self.head.context.classes
        if not isinstance(output, Output) or output.logits.shape[-2:] != (len(x), classes):
            raise ModelError(
                f"{type(self.head).__name__}.forward must return models.Output(logits, h), with logits "
                f"of shape [rows, classes] or [indices, rows, classes]: here {len(x)} rows, {classes} classes"
            )
        logits = output.logits if self.shift is None else output.logits + self.shift
        logits = logits if self.temperature is None else logits / self.temperature
        return Output(logits[None] if logits.ndim == 2 else logits, output.h)

    @torch.no_grad()
    def prepare(self, sample: Sample) -> None:
        """Lets each part of the head look at the data, inner parts first."""
        for module in reversed(list(self.head.modules())):
            prepare = getattr(module, "prepare", None)
            if prepare:
                prepare(sample)

    def fitted(self) -> dict[str, Tensor]:
        """Every tensor that the pretrained encoder does not already hold. These are not copies."""
        learned = {n: p for n, p in self.reader.named_parameters("reader") if p.requires_grad}
        row_ids = {n: b for n, b in self.reader.named_buffers("reader") if n.startswith("reader.rows.")}
        own = dict(self.named_buffers(recurse=False))
        return self.head.state_dict(prefix="head.", keep_vars=True) | learned | row_ids | own

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of `fitted` on the CPU."""
        thresholds = {} if self.thresholds is None else {"thresholds": torch.tensor(self.thresholds)}
        return thresholds | {
            name: tensor.data.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in self.fitted().items()
        }

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        own = self.fitted()
        for name in {*own, *["thresholds"] * (self.thresholds is not None)} ^ snapshot.keys():
            raise ModelError(f"these weights belong to another model: only one of the two has {name!r}")
        for name, tensor in own.items():
            # Assigned and not copied into: shapes that depend on the training rows may differ.
            tensor.data = snapshot[name].to(self.device, copy=True)
        if self.thresholds is not None:
            self.thresholds = snapshot["thresholds"].numpy().copy()


def _head_class(config: Config) -> type[Head]:
    if config.source:
        return load_class(config.source)
    module, _, name = config.method.head.partition(":")
    return getattr(import_module(module), name)
