"""An encoder's masked-language head, read without the encoder."""

import copy
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from models.encoders.description import Encoder
from models.encoders.layouts import LanguageHeadLayout, language_head
from models.encoders.packed import activation
from models.encoders.vocabulary import load_vocabulary
from models.encoders.weights import load_weights
from models.errors import ModelError


def _layout(encoder: Encoder) -> LanguageHeadLayout:
    layout = language_head(load_weights(encoder))
    if layout is None:
        raise ModelError(f"encoder {encoder.name!r} has no masked-language head in its weights")
    return layout


def decoder_name(encoder: Encoder) -> str:
    """The tensor of the tokens' output vectors, which is often the table of their input vectors."""
    weights, own = load_weights(encoder), f"{_layout(encoder).decoder}.weight"
    return own if own in weights else weights.word_table


def build_transform(encoder: Encoder) -> nn.Module:
    """The layers between the last hidden state and the decoder, as a fresh copy."""
    return copy.deepcopy(_transform(encoder))


@lru_cache(maxsize=8)
def _transform(encoder: Encoder) -> nn.Module:
    weights, layout = load_weights(encoder), _layout(encoder)
    size, inner = weights.read(f"{layout.dense}.weight").shape
    with torch.random.fork_rng(devices=[]):
        dense = nn.Linear(inner, size, f"{layout.dense}.bias" in weights)
    norm = nn.LayerNorm(size, encoder.architecture.norm_epsilon, bias=f"{layout.norm}.bias" in weights)
    for layer, name in ((dense, layout.dense), (norm, layout.norm)):
        layer.load_state_dict({part: weights.read(f"{name}.{part}") for part in layer.state_dict()})
    function = activation("gelu" if layout.always_gelu else encoder.architecture.activation)
    return nn.Sequential(dense, function, norm)


def word_vectors(encoder: Encoder, words: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Each word's decoder vector and bias, as fresh tensors: [words, size] and [words].

    A word of several tokens gets the mean of theirs, so its score is the mean of their logits.
    """
    vectors, biases = zip(*(_word_vector(encoder, word) for word in words), strict=True)
    return torch.stack(vectors), torch.stack(biases)


@lru_cache(maxsize=8192)
def _word_vector(encoder: Encoder, word: str) -> tuple[Tensor, Tensor]:
    ids = load_vocabulary(encoder).ids(" " + (" ".join(word.replace("_", " ").split()) or word))
    if not ids:
        raise ModelError(f"the label word {word!r} has no tokens in {encoder.name!r}; give the class another")
    weights, bias = load_weights(encoder), _layout(encoder).bias
    vector = weights.read(decoder_name(encoder), ids).mean(0)
    return vector, weights.read(bias, ids).mean() if bias in weights else torch.zeros(())
