"""A training's state between two epochs, as safetensors bytes."""

import json
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import Tensor

from models.train.classifier import Classifier
from models.train.optimizer import Optimizer


@dataclass
class Progress:
    """What the epochs so far have given."""

    micro_batch: int
    curves: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)


def pack(model: Classifier, optimizer: Optimizer, progress: Progress) -> bytes:
    moments, counters = optimizer.state()
    sections = {"model": model.snapshot(), "optimizer": moments, "best": progress.best}
    tensors = {
        f"{section}/{name}": tensor for section, named in sections.items() for name, tensor in named.items()
    }
    notes = json.dumps([counters, progress.micro_batch, progress.curves, progress.best_epoch])
    tensors["notes"] = torch.frombuffer(bytearray(notes.encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


def unpack(content: bytes, model: Classifier, optimizer: Optimizer) -> Progress:
    """Puts the model and the optimiser back as they were."""
    tensors = safetensors.torch.load(content)
    counters, micro_batch, curves, best_epoch = json.loads(tensors.pop("notes").numpy().tobytes())
    sections: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}, "best": {}}
    for key, tensor in tensors.items():
        section, _, name = key.partition("/")
        sections[section][name] = tensor
    model.restore(sections["model"])
    optimizer.restore(sections["optimizer"], counters)
    return Progress(micro_batch, curves, best_epoch, sections["best"])
