"""A trained encoder as plain weights, with its adapters, word vectors and prompt folded in."""

import copy
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from models.encoders.layouts import JOINT
from models.encoders.loading import load_pretrained
from models.encoders.operands import LORA_DOWN, LORA_UP
from models.encoders.packed import PackedNetwork
from models.encoders.sentence_modules import sentence_tensors
from models.prompts.learned import prompt_vectors
from models.train.model import Classifier
from models.train.reader import WORD_IDS, WORD_VECTORS

if TYPE_CHECKING:
    from models.encoders.library import LibraryNetwork


class Merged(NamedTuple):
    words: Tensor
    """[vocabulary, size]"""
    prompt: Tensor
    """[learned vectors, size]"""
    network: "PackedNetwork | LibraryNetwork"
    tensors: dict[str, Tensor]
    """Those that the network does not hold itself."""


def merged(model: Classifier) -> Merged:
    """The model must be on the CPU and in full precision. It is left as it is."""
    config, learned = model.config, model.learned
    pretrained = load_pretrained(config.encoder, model.device, torch.float32)
    words, network, prompt = pretrained.words, pretrained.network, pretrained.words[:0]
    if WORD_IDS in learned:
        words = words.index_copy(0, learned[WORD_IDS], learned[WORD_VECTORS])
    if config.settings.prompt_length:
        [prompt] = prompt_vectors({name: own[None] for name, own in learned.items()})
    first = pretrained.tensors | sentence_tensors(config.inputs[0], model.device)
    tensors = {name: learned.get(name, tensor) for name, tensor in first.items()}
    for name in [name.removesuffix(f".{LORA_UP}") for name in learned if name.endswith(LORA_UP)]:
        scale = config.settings.lora_alpha / config.settings.lora_rank
        change = scale * learned[f"{name}.{LORA_UP}"] @ learned[f"{name}.{LORA_DOWN}"]
        if isinstance(network, PackedNetwork):
            layer, _, part = name.rpartition(".")
            name, change = f"{layer}.joint", torch.cat([change * (each == part) for each in JOINT])
        elif not isinstance(network.get_submodule(name.removeprefix("network.")), nn.Linear):
            change = change.T  # GPT-2's `Conv1D` keeps its weight transposed.
        tensors[f"{name}.weight"] = tensors[f"{name}.weight"] + change
    if not isinstance(network, PackedNetwork):
        own = network.named_parameters("network")
        network = copy.deepcopy(
            network, {id(p): nn.Parameter(tensors.pop(name, p), False) for name, p in own}
        )
    return Merged(words, prompt, network, tensors)
