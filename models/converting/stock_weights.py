"""A trained model as the tensors of a stock `...ForSequenceClassification`."""

import math
from itertools import product
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from models.converting.added_layer import FAR_BELOW, add_layer
from models.converting.affine import Affine, Folded, against_a_zero, folded
from models.converting.merging import Merged, merged
from models.converting.stock import STOCK_HEADS, StockHead, needs_added_layer, pooling_of
from models.encoders.description import Encoder
from models.encoders.layouts import JOINT, LAYOUTS, POSITIONS, SEGMENTS, Architecture
from models.encoders.library import LibraryNetwork
from models.encoders.packed import PackedNetwork
from models.train.model import Classifier


@torch.no_grad()
def stock_model(model: Classifier, pad: int) -> Any:
    config, parts = model.config, merged(model)
    architecture, names = config.encoder.architecture, model.labels.names
    stock, head = STOCK_HEADS[architecture.family], folded(model, parts.tensors)
    settings, state = _encoder(config.encoder, parts)
    settings.update({**stock.config, "id2label": dict(enumerate(names)), "dtype": "float32"})
    settings.label2id = {name: number for number, name in enumerate(names)}
    settings.problem_type = f"{'multi' if config.target.has_several else 'single'}_label_classification"
    if not config.target.has_classes:
        settings.problem_type = "regression"
    if architecture.causal:
        # A decoder's head finds the last token by it.
        settings.pad_token_id = pad
    if hasattr(settings, "classifier_pooling"):
        settings.classifier_pooling = {"first": "cls", "mean": "mean"}[pooling_of(config)]
    if needs_added_layer(config):
        head = add_layer(state, architecture, pooling_of(config), head)
        settings.num_hidden_layers += 1
    with torch.random.fork_rng(devices=[]):
        built = AutoModelForSequenceClassification.from_config(settings, trust_remote_code=False)
    state = {f"{built.base_model_prefix}.{name}": tensor for name, tensor in state.items()}
    if stock.inner is None:
        state |= _without_a_bias(stock, head.output, state)
    else:
        state |= _two_layers(stock, head, built)
    built.load_state_dict(state)
    return built.eval()


def _encoder(encoder: Encoder, parts: Merged) -> tuple[Any, dict[str, Tensor]]:
    """Its configuration and its tensors, by the library's names."""
    network = parts.network
    library = (LibraryNetwork(encoder) if isinstance(network, PackedNetwork) else network).model
    state = dict(library.state_dict())
    table = library.get_input_embeddings()
    state[next(name for name, part in library.named_modules() if part is table) + ".weight"] = parts.words
    if isinstance(network, PackedNetwork):
        _overwrite(state, parts.tensors, encoder.architecture)
    return library.config, state


def _overwrite(state: dict[str, Tensor], tensors: dict[str, Tensor], shape: Architecture) -> None:
    """The reverse of how the packed pass reads its weights."""
    layout = LAYOUTS[shape.family]
    state[POSITIONS][shape.first_position :] = tensors["network.positions"]
    for number, name in enumerate(("network.segment", "network.second_segment")):
        if name in tensors:
            state[SEGMENTS][number] = tensors[name][0]
    if layout.relative_bias:
        state[layout.relative_bias] = tensors["network.relative.table"]
    for (own, theirs), kind in product(layout.modules(shape.layers).items(), ("weight", "bias")):
        layer, _, part = own.rpartition(".")
        if part in JOINT:
            state[f"{theirs}.{kind}"] = tensors[f"{layer}.joint.{kind}"].chunk(3)[JOINT.index(part)]
        else:
            state[f"{theirs}.{kind}"] = tensors[f"{own}.{kind}"]


def _two_layers(stock: StockHead, head: Folded, built: Any) -> dict[str, Tensor]:
    assert stock.inner
    size = built.config.hidden_size
    if stock.activation == "tanh":
        # tanh(s x) / s is x for a small s.
        inner, outer = Affine.linear(torch.eye(size)).times(FAR_BELOW), head.output.over(FAR_BELOW)
        return inner.tensors(stock.inner) | outer.tensors(stock.outer)
    inner, outer = _through_relu(head.output) if head.hidden is None else (head.hidden, head.output)
    tensors = {}
    if stock.activation == "gelu":
        # gelu(g x) / g is relu(x) for a large g.
        inner, outer = inner.times(1 / FAR_BELOW), outer.over(1 / FAR_BELOW)
    if stock.norm:
        # Far below √ε, a norm only subtracts the mean and divides by √ε.
        norm = built.get_submodule(stock.norm)
        inner = inner.times(math.sqrt(norm.eps) * FAR_BELOW)
        outer = outer.after(against_a_zero(len(inner.bias), size)).over(FAR_BELOW)
        tensors = norm.state_dict(prefix=f"{stock.norm}.")
    tensors |= inner.padded(size, size).tensors(stock.inner)
    return tensors | outer.padded(len(outer.bias), size).tensors(stock.outer)


def _through_relu(linear: Affine) -> tuple[Affine, Affine]:
    """z = relu(z) − relu(−z)"""
    both = torch.cat([torch.eye(len(linear.bias)), -torch.eye(len(linear.bias))])
    return Affine.linear(both).after(linear), Affine.linear(both.T)


def _without_a_bias(stock: StockHead, output: Affine, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A decoder's `score` has none. Its last norm gives a vector whose mean is 0, so that can carry a 1."""
    gain, shift = (state[f"{stock.norm}.{part}"].double() for part in ("weight", "bias"))
    weight, bias = output.after(Affine(gain.diag(), shift))
    weight = weight - weight.mean(1, keepdim=True) + bias[:, None] / len(gain)
    ones = {f"{stock.norm}.{part}": torch.ones(len(gain)) for part in ("weight", "bias")}
    return ones | {f"{stock.outer}.weight": weight.float()}
