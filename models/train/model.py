"""One trial's model: a head, what it trains of an encoder, and its calibration."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace

import safetensors.torch
import torch
from torch import Tensor, nn

from models.encoders.template import Tokens
from models.errors import ModelError
from models.head import Context, Head, Sample
from models.methods.on_prototypes import OnPrototypes
from models.settings.config import Config
from models.settings.whole import AnyConfig
from models.targets.number import UNITS
from models.train.features import frozen_features
from models.train.reader import first_tensors, tokenised
from models.types import Labels, Rows

Inputs = Tensor | list[Tokens]
"""Rows as a model takes them: features of [rows, views, size], or each row's text in every template."""


class Model:
    """What a head on an encoder and a whole model have in common."""

    head: nn.Module

    def __init__(self, config: AnyConfig, labels: Labels, device: torch.device) -> None:
        self.config, self.labels, self.device = config, labels, device
        self.target = config.target.of_classes(labels.names)
        self.learned: dict[str, Tensor] = {}
        """Its own tensors of the encoder, its adapters and its prompt."""
        self.calibration: dict[str, Tensor] = {}
        """On the CPU, and where the settings ask: `shift` is added to the logits, they are then divided by
        `temperature`, and each of several labels is predicted from its probability in `thresholds` on.
        A number is the output in its `units`."""
        if not config.target.has_classes:
            self.calibration[UNITS] = torch.tensor([0, 1], dtype=torch.float64)
        if config.settings.class_frequencies == "estimated":
            self.calibration["shift"] = torch.zeros(len(labels.names))
        if config.settings.calibrate != "none":
            self.calibration["temperature"] = torch.ones(())
        if config.target.has_several:
            self.calibration["thresholds"] = torch.full((len(labels.names),), 0.5)

    def inputs(self, rows: Rows, *, borrows: bool = False) -> Inputs:
        """With `borrows`, features may be read where they lie."""
        raise NotImplementedError

    def weights(self) -> bytes:
        """All that was trained, as safetensors."""
        raise NotImplementedError


class Classifier(Model):
    config: Config
    head: Head

    def __init__(self, config: Config, labels: Labels, device: torch.device, texts: Sequence[str] = ()):
        """`texts` are those that it will be trained on."""
        super().__init__(config, labels, device)
        now = config.traits
        context = Context(
            settings=SimpleNamespace(**config.given),
            labels=labels,
            encoder=config.encoder,
            views=sum(recipe.views for recipe in config.inputs),
            terms=frozenset(term for term in config.method.terms if now.keeps(term)),
            target=config.target,
        )
        own = config.model
        head = OnPrototypes(context, own) if config.method.stacks and now.has_prototypes else own(context)
        self.head = head.to(device).eval()
        if config.trains_encoder:
            self.learned = first_tensors(config, device, texts)

    def inputs(self, rows: Rows, *, borrows: bool = False) -> Inputs:
        if self.config.trains_encoder:
            return tokenised(self.config, rows.texts)
        return frozen_features(self.config, rows, self.device, borrows)

    @torch.no_grad()
    def prepare(self, sample: Sample) -> None:
        """Lets each part of the head look at the data, inner parts first."""
        for module in reversed(list(self.head.modules())):
            if prepare := getattr(module, "prepare", None):
                prepare(sample)

    def tensors(self) -> dict[str, Tensor]:
        """Every one that the pretrained encoder does not already hold. These are not copies."""
        learned = {f"reader.{name}": tensor for name, tensor in self.learned.items()}
        return self.head.state_dict(prefix="head.", keep_vars=True) | learned | self.calibration

    def snapshot(self) -> dict[str, Tensor]:
        return on_the_cpu(self.tensors())

    def weights(self) -> bytes:
        return safetensors.torch.save(self.snapshot())

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        own = self.tensors()
        for name in own.keys() ^ snapshot.keys():
            raise ModelError(f"these weights belong to another model: only one of the two has {name!r}")
        for name, tensor in own.items():
            # Assigned and not copied into: shapes that depend on the training rows may differ.
            tensor.data = snapshot[name].to(tensor.device, copy=True)


def on_the_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies, which can be saved."""
    form = torch.contiguous_format
    return {name: tensor.data.to("cpu", copy=True, memory_format=form) for name, tensor in tensors.items()}
