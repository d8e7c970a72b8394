"""From a tokenizer's output to the vectors that a head reads, in operations that can be traced.

The passes that train and predict lay texts out with NumPy, which a trace would take for constants.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.converting.framing import Frame, Framed
from models.converting.merging import merged
from models.converting.tokenizing import Tokenization
from models.encoders.packed import Layer, PackedNetwork
from models.encoders.pooling import pooled
from models.encoders.template import MEAN
from models.train.classifier import Classifier


class Features(nn.Module):
    distances: Tensor | None
    """MPNet's bias for each distance from a query to a key, the most negative first: [heads, distances]."""

    def __init__(self, model: Classifier, tokenization: Tokenization) -> None:
        super().__init__()
        words, prompt, self.network, self.sentence = merged(model)
        self._recipes, self._templates = model.config.inputs, tokenization.templates
        self._max_length, self._learned = self._recipes[0].max_length, len(prompt)
        self._frame = Frame(tokenization, self._max_length)
        self.words = nn.Parameter(torch.cat([prompt.flip(0), words]) if len(prompt) else words, False)
        distances = None
        if isinstance(self.network, PackedNetwork) and self.network.relative:
            bias = self.network.relative(self._max_length).detach()
            distances = torch.cat([bias[:, 1:, 0].flip(1), bias[:, 0]], 1)
        self.register_buffer("distances", distances)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """[rows, views, size], and NaN for a row that is not what the model takes."""
        framed = self._frame(input_ids, attention_mask)
        words = functional.embedding(framed.ids + self._learned, self.words)
        last, *inner = (self._packed if isinstance(self.network, PackedNetwork) else self._library)(
            words, framed
        )
        rows, views = input_ids.shape[0], []
        for number, (recipe, template) in enumerate(zip(self._recipes, self._templates, strict=True)):
            own = slice(number * rows, (number + 1) * rows)
            present = framed.present[own]
            if recipe.pooling == "mask":
                views += _at_masks(last[own], framed.ids[own].eq(template.vocabulary.mask or 0), recipe.reads)
            else:
                vector = pooled(last[own], present, template.pooling)
                views += [vector if self.sentence is None else self.sentence.steps(vector)[:, : recipe.size]]
            if recipe.layer_means:
                views += [pooled(each[own], present, MEAN) for each in inner]
        return torch.where(framed.is_sound[:, None, None], torch.stack(views, 1), torch.nan)

    def _packed(self, words: Tensor, framed: Framed) -> list[Tensor]:
        """All tokens' last states, then those before the first layer and after the middle one."""
        network, places = cast(PackedNetwork, self.network), torch.arange(words.shape[1])
        if network.segment is not None and network.second_segment is not None and framed.segments is not None:
            words = words + torch.where(
                framed.segments[..., None] > 0, network.second_segment, network.segment
            )
        elif network.segment is not None:
            words = words + network.segment
        states = [network.projection(network.norm(words + network.positions.index_select(0, places)))]
        bias = torch.where(framed.present[:, None, None], 0.0, torch.finfo(torch.float32).min / 2)
        if self.distances is not None:
            bias = bias + self.distances[:, places - places[:, None] + (self._max_length - 1)]
        for number in range(network.depth):
            states.append(
                _through(cast(Layer, network.layers[number % len(network.layers)]), states[-1], bias)
            )
        return [states[-1], states[0], states[network.depth // 2]]

    def _library(self, words: Tensor, framed: Framed) -> list[Tensor]:
        assert not isinstance(self.network, PackedNetwork)
        depths = (0, self._recipes[0].encoder.layers // 2) if self._recipes[-1].layer_means else ()
        states = self.network.padded_states(words, framed.segments, framed.present.long(), depths)
        # Padding that may attend to nothing can be NaN, which no weight of zero would remove.
        return [torch.where(framed.present[..., None], each, 0.0) for each in states]


def _through(layer: Layer, states: Tensor, bias: Tensor) -> Tensor:
    size = layer.query.out_features // layer.heads
    query, key, value = (
        linear(states).reshape(states.shape[0], -1, layer.heads, size).transpose(1, 2)
        for linear in (layer.query, layer.key, layer.value)
    )
    weights = (query @ key.transpose(2, 3) * size**-0.5 + bias).softmax(-1)
    states = layer.mix_norm(states + layer.mix((weights @ value).transpose(1, 2).flatten(2)))
    return layer.shrink_norm(states + layer.shrink(layer.activation(layer.expand(states))))


def _at_masks(states: Tensor, is_mask: Tensor, count: int) -> list[Tensor]:
    numbers = is_mask.long().cumsum(1) * is_mask.long()
    return [(states * (numbers == number + 1)[..., None].float()).sum(1) for number in range(count)]
