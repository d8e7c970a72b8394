"""Keeps pretrained encoders in the process. Trials train copies, so there is nothing to reset."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from models.encoders.description import Encoder
from models.encoders.layouts import JOINT, LAYOUTS, POSITIONS, SEGMENTS, Architecture
from models.encoders.packed import PackedNetwork, is_of_a_product
from models.encoders.precision import does_bf16
from models.encoders.weights import load_weights
from models.products import HAS_ONEDNN

if TYPE_CHECKING:
    from models.encoders.library import LibraryNetwork

_USUAL_ROWS = 512


@dataclass(frozen=True)
class Pretrained:
    """An encoder as it was published. Nothing may write to it."""

    words: Tensor
    """[vocabulary, size]"""
    network: "PackedNetwork | LibraryNetwork"
    tensors: dict[str, Tensor]
    """All the others, by name."""
    shared: dict[str, Tensor]
    """What each pass must be given. The library's network holds its own."""


@lru_cache(maxsize=2)
def load_pretrained(encoder: Encoder, device: torch.device, dtype: torch.dtype) -> Pretrained:
    """The linear layers are kept in `dtype`, so that no pass casts them."""
    # Building layers draws random numbers, which a trial that finds them already built would not.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        return (_packed if encoder.architecture.packed else _of_the_library)(encoder, device, dtype)


def _packed(encoder: Encoder, device: torch.device, dtype: torch.dtype) -> Pretrained:
    weights = load_weights(encoder)
    tensors = {
        name: tensor.to(device, dtype if is_of_a_product(name) else None)
        for name, tensor in joined(renamed(encoder.architecture, weights, weights.read)).items()
    }
    shared = dict(tensors)
    if dtype == torch.bfloat16 and device.type == "cpu" and HAS_ONEDNN and does_bf16(device):
        # Every product would otherwise copy its weight into oneDNN's own layout.
        for name in (name for name in tensors if is_of_a_product(name) and name.endswith("weight")):
            reordered = torch.ops.mkldnn._reorder_linear_weight(tensors[name], _USUAL_ROWS)
            shared[name.replace("weight", "reordered")] = reordered
    return Pretrained(weights.read(weights.word_table).to(device), PackedNetwork(encoder), tensors, shared)


def _of_the_library(encoder: Encoder, device: torch.device, dtype: torch.dtype) -> Pretrained:
    from models.encoders.library import LibraryNetwork

    network = LibraryNetwork(encoder).eval()
    for module in network.modules():
        if isinstance(module, nn.Linear):
            module.to(dtype)
    words = network.to(device).model.get_input_embeddings().weight
    tensors = {name: each.data for name, each in network.named_parameters("network") if each is not words}
    return Pretrained(words.data, network, tensors, {})


def renamed(shape: Architecture, names: Container[str], read: Callable[[str], Tensor]) -> dict[str, Tensor]:
    """An encoder's tensors but its word vectors, from the library's names to those of the packed pass."""
    layout = LAYOUTS[shape.family]
    tensors = {"network.positions": read(POSITIONS)[shape.first_position :]}
    if SEGMENTS in names:
        tensors |= zip(("network.segment", "network.second_segment"), read(SEGMENTS).split(1), strict=False)
    if layout.relative_bias:
        tensors["network.relative.table"] = read(layout.relative_bias)
    for own, theirs in layout.modules(shape.layers).items():
        tensors[f"{own}.weight"] = read(f"{theirs}.weight")
        if f"{theirs}.bias" in names:
            tensors[f"{own}.bias"] = read(f"{theirs}.bias")
    return tensors


def joined(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With each layer's queries, keys and values as one linear layer."""
    found = dict(tensors)
    for name in tensors:
        layer, _, kind = name.rpartition(".query.")
        if layer.startswith("network.layers.") and kind in ("weight", "bias"):
            found[f"{layer}.joint.{kind}"] = torch.cat(
                [found.pop(f"{layer}.{part}.{kind}") for part in JOINT]
            )
    return found
