"""The weights of formats 1 and 2, under today's names and shapes."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from models.encoders.layouts import LAYOUTS, POSITIONS, Architecture
from models.encoders.loading import joined
from models.encoders.operands import LORA_DOWN, LORA_UP
from models.methods.prototype import LOGIT_SCALE
from models.train.model import Classifier
from models.train.reader import pretrained_for

_READER, _LIBRARY = "reader.", "network.model."
_OF_AN_INDEX = re.compile(r"\.(learned|prior)\.output\.")


def migrated(weights: Mapping[str, Tensor], model: Classifier) -> dict[str, Tensor]:
    """Results hold weights with no format of their own, so the names decide. Today's pass unchanged."""
    learned = {name.removeprefix(_READER): own for name, own in weights.items() if name.startswith(_READER)}
    shape = model.config.encoder.architecture
    for name in [name for name in learned if name.startswith(_LIBRARY) and name not in model.learned]:
        # The library's whole table of word vectors was stored too, though it was never trained.
        if (
            learned[name].shape == pretrained_for(model.config, model.device).words.shape
            and POSITIONS not in name
        ):
            del learned[name]
        elif shape.packed:  # MPNet ran in the library.
            learned |= _for_the_packed_pass(name.removeprefix(_LIBRARY), learned.pop(name), shape)
    if any(name.endswith(LORA_UP) for name in learned) and not shape.packed:
        # On some architectures, adapters were on other layers. The model takes those that were trained.
        for name in [name for name in model.learned if name.endswith((LORA_DOWN, LORA_UP))]:
            del model.learned[name]
        model.learned |= _adapters(learned, model)
    others = {name: own for name, own in weights.items() if not name.startswith(_READER)}
    if model.config.values.get("epinet_form") == "projected" and not model.config.source:
        # Its classes and its index shared an axis.
        for name in filter(_OF_AN_INDEX.search, others):
            others[name] = others[name].view_as(model.tensors().get(name, others[name]))
    for name in model.tensors().keys() - others.keys():
        if name.endswith(".slopes"):  # Multi-label prototypes had the slope that the others have.
            others[name] = torch.full((len(model.labels.names),), LOGIT_SCALE)
    return others | {_READER + name: own for name, own in joined(learned).items()}


def _adapters(learned: Mapping[str, Tensor], model: Classifier) -> dict[str, Tensor]:
    """Those that stand on a layer of its encoder."""
    layers = {name.removesuffix("weight") for name in pretrained_for(model.config, model.device).tensors}
    names = (layer + factor for layer in sorted(layers) for factor in (LORA_DOWN, LORA_UP))
    return {name: learned[name].to(model.device) for name in names if name in learned}


def _for_the_packed_pass(name: str, tensor: Tensor, shape: Architecture) -> dict[str, Tensor]:
    layout = LAYOUTS[shape.family]
    if name == POSITIONS:
        return {"network.positions": tensor[shape.first_position :]}
    if name == layout.relative_bias:
        return {"network.relative.table": tensor}
    modules = layout.modules(shape.layers).items()
    return {
        own + name.removeprefix(theirs): tensor for own, theirs in modules if name.startswith(f"{theirs}.")
    }
