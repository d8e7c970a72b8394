"""Keeps pretrained encoders in the process. Trials get copies, so there is nothing to reset."""

import copy
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor, nn

from models.encoders.batch import Batch
from models.encoders.description import Encoder
from models.encoders.linear import HAS_LIBRARIES, Linear, Reordered
from models.encoders.masks import Site
from models.encoders.packed import PackedNetwork
from models.encoders.precision import computing_in, does_bf16
from models.encoders.sentence_modules import SentenceModules
from models.encoders.template import Tokens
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


def load_in(dtype: torch.dtype, encoder: Encoder, device: torch.device) -> Pretrained:
    """For passes in this precision that train none of the encoder's own weights."""
    # The cache tells a call that leaves out an argument from one that gives its default.
    if dtype == torch.float32:
        return load_pretrained(encoder, device)
    return load_pretrained(encoder, device, dtype)


@lru_cache(maxsize=2)
def load_pretrained(encoder: Encoder, device: torch.device, half: torch.dtype | None = None) -> Pretrained:
    """With `half`, the linear layers are kept in that precision: no pass casts them, and none can train."""
    # Building layers draws random numbers, which a trial that finds them already built would not.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        if encoder.architecture.packed:
            weights = load_weights(encoder)
            words = weights.read(weights.word_table).to(device)
            return Pretrained(words, _frozen(PackedNetwork(encoder), device, half))
        from models.encoders.library import LibraryNetwork

        network = _frozen(LibraryNetwork(encoder), device, half)
        return Pretrained(network.model.get_input_embeddings().weight.data, network)


@lru_cache(maxsize=2)
def load_sentence_modules(encoder: Encoder, device: torch.device) -> SentenceModules:
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        modules = _frozen(SentenceModules(encoder), device, None)
    encoder.check_unchanged()
    return modules


def _frozen(network: _Module, device: torch.device, half: torch.dtype | None) -> _Module:
    reorders = half == torch.bfloat16 and device.type == "cpu" and HAS_LIBRARIES and does_bf16(device)
    for module in network.modules():
        if half and isinstance(module, nn.Linear):
            module.to(half)
        if reorders and isinstance(module, Linear):
            module.reordered = Reordered(module.weight.data)
    return network.requires_grad_(False).eval().to(device)


@lru_cache(maxsize=8)
def library_sites(encoder: Encoder, device: torch.device, dtype: torch.dtype) -> Counter[Site] | None:
    """Where dropout acts in an encoder that the library runs. None if trials' adapters cannot share it."""
    from models.encoders.library_dropout import survey

    pretrained = load_in(dtype, encoder, device)
    network = frozen_copy(pretrained.network).train()

    def run(shape: tuple[int, int]) -> None:
        # One text is short, since the library may take another path for a batch with no padding.
        lengths = [shape[1]] * (shape[0] - 1) + [1]
        batch = Batch([Tokens((0,) * length, ()) for length in lengths], device)
        with computing_in(dtype, device):
            network(pretrained.words[batch.ids], batch)

    return survey(network, run)


def frozen_copy(module: _Module) -> _Module:
    """A module of its own whose parameters share the original's memory until they are thawed."""
    shared = {id(p): nn.Parameter(p.data, requires_grad=False) for p in module.parameters()}
    return copy.deepcopy(module, shared)


def thaw(module: nn.Module) -> None:
    """Gives a frozen copy's parameters their own memory, and lets them train."""
    for parameter in module.parameters():
        parameter.data = parameter.data.clone()
        parameter.requires_grad_(True)
