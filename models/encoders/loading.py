"""Keeps pretrained encoders in the process. Trials get copies, so there is nothing to reset."""

import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor, nn

from models.encoders.description import Encoder
from models.encoders.packed import PackedNetwork
from models.encoders.weights import load_weights

if TYPE_CHECKING:
    from models.encoders.library import LibraryNetwork

_Module = TypeVar("_Module", bound=nn.Module)


@dataclass(frozen=True)
class Pretrained:
    """An encoder as it was published. Nothing may write to it."""

    words: Tensor
    """[vocabulary, size]"""
    network: "PackedNetwork | LibraryNetwork"


@lru_cache(maxsize=2)
def load_pretrained(encoder: Encoder, device: torch.device) -> Pretrained:
    # Building layers draws random numbers, which a trial that finds them already built would not.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        if encoder.architecture.packed:
            weights = load_weights(encoder)
            words = weights.read(weights.word_table).to(device)
            return Pretrained(words, PackedNetwork(encoder).requires_grad_(False).eval().to(device))
        from models.encoders.library import LibraryNetwork

        network = LibraryNetwork(encoder).requires_grad_(False).eval().to(device)
        return Pretrained(network.model.get_input_embeddings().weight.data, network)


def frozen_copy(module: _Module) -> _Module:
    """A module of its own whose parameters share the original's memory until they are thawed."""
    shared = {id(p): nn.Parameter(p.data, requires_grad=False) for p in module.parameters()}
    return copy.deepcopy(module, shared)


def thaw(module: nn.Module) -> None:
    """Gives a frozen copy's parameters their own memory, and lets them train."""
    for parameter in module.parameters():
        parameter.data = parameter.data.clone()
        parameter.requires_grad_(True)
