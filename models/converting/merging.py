"""A trained encoder as plain layers, with its adapters, word vectors and prompt folded in."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from models.encoders.linear import Linear
from models.encoders.loading import frozen_copy, load_pretrained, load_sentence_modules
from models.encoders.packed import PackedNetwork
from models.encoders.sentence_modules import SentenceModules
from models.train.classifier import Classifier
from models.train.live_reader import LiveReader

if TYPE_CHECKING:
    from models.encoders.library import LibraryNetwork


class Merged(NamedTuple):
    words: Tensor
    """[vocabulary, size]"""
    prompt: Tensor
    """[learned vectors, size]"""
    network: "PackedNetwork | LibraryNetwork"
    sentence: SentenceModules | None


@torch.no_grad()
def merged(model: Classifier) -> Merged:
    """The model must be on the CPU and in full precision. It is left as it is."""
    reader, config = model.reader, model.config
    if not isinstance(reader, LiveReader):
        pretrained = load_pretrained(config.encoder, model.device)
        sentence = load_sentence_modules(config.encoder, model.device) if config.inputs[0].sentence else None
        return Merged(
            pretrained.words, pretrained.words[:0], _plain(frozen_copy(pretrained.network)), sentence
        )
    words = load_pretrained(reader.encoder, model.device).words
    if reader.rows is not None:
        words = words.index_copy(0, reader.rows.ids, reader.rows.vectors)
    prompt = words[:0]
    if reader.prompt is not None:
        [prompt] = reader.prompt({name: own[None] for name, own in reader.prompt.named_parameters()})
    network = frozen_copy(reader.network)
    for name, adapter in reader.adapters.items():
        path = name.removeprefix("network.")
        layer = network.get_submodule(path).get_submodule("base_layer")
        down, up = (adapter.get_parameter(f"lora_{side}.default.weight") for side in "AB")
        change = reader.scale * up @ down
        # GPT-2's `Conv1D` keeps its weight transposed.
        weight = layer.get_parameter("weight") + (change if isinstance(layer, nn.Linear) else change.T)
        layer.weight = nn.Parameter(weight, requires_grad=False)
        network.set_submodule(path, layer)
    return Merged(words, prompt.detach(), _plain(network), reader.sentence)


def _plain(network: "PackedNetwork | LibraryNetwork") -> "PackedNetwork | LibraryNetwork":
    """Without the layers that call oneDNN, which no other runtime has."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, Linear):
            plain = nn.Linear(layer.in_features, layer.out_features, device="meta")
            plain.weight, plain.bias = layer.weight, layer.bias
            network.set_submodule(name, plain)
    return network.eval()
