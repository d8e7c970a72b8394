"""From a tokenizer's output to the vectors that a head reads, in operations that can be traced.

The passes that train and predict lay texts out with NumPy, which a trace would take for constants.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.converting.framing import Frame, Framed
from models.converting.merging import merged
from models.converting.tokenizing import Tokenization
from models.encoders.attention import distance_buckets
from models.encoders.batch import Batch
from models.encoders.operands import Operands
from models.encoders.packed import PackedNetwork
from models.encoders.pooling import pooled
from models.encoders.sentence_modules import sentence_vectors
from models.encoders.template import MEAN
from models.train.model import Classifier


class _Traced(Batch):
    """A text to a row, with each row in the place of a trial."""

    def __init__(self, framed: Framed, max_length: int) -> None:
        self._framed, self.width, self.has_reads = framed, max_length, False
        self.positions, self.has_segments = torch.arange(framed.ids.shape[1]), framed.segments is not None
        if framed.segments is not None:
            self.segments = framed.segments

    def buckets(self) -> Tensor:
        every = distance_buckets.__wrapped__(self.width, self.positions.device)
        by_distance = torch.tensor([*every[1:, 0].flip(0).tolist(), *every[0].tolist()])
        return by_distance[self.positions - self.positions[:, None] + (self.width - 1)]

    def bias(self, relative: Tensor | None, dtype: torch.dtype) -> Tensor:
        apart = torch.where(self._framed.present[:, None, None], 0.0, torch.finfo(dtype).min / 2)
        return apart if relative is None else apart + relative

    def attend(self, joint: Tensor, heads: int, bias: Tensor | None, kept: Tensor | None) -> Tensor:
        size = int(joint.shape[2]) // (3 * heads)
        query, key, value = joint.reshape(joint.shape[0], -1, 3 * heads, size).transpose(1, 2).split(heads, 1)
        weights = (query @ key.transpose(2, 3) * size**-0.5 + bias).softmax(-1)
        return (weights @ value).transpose(1, 2).flatten(2)


class Features(nn.Module):
    def __init__(self, model: Classifier, tokenization: Tokenization) -> None:
        super().__init__()
        words, prompt, self.network, tensors = merged(model)
        self._recipes, self._templates = model.config.inputs, tokenization.templates
        self._max_length, self._learned = self._recipes[0].max_length, len(prompt)
        self._frame = Frame(tokenization, self._max_length)
        self.words = nn.Parameter(torch.cat([prompt.flip(0), words]) if len(prompt) else words, False)
        self._names, self.tensors = list(tensors), nn.ParameterList(tensors.values()).requires_grad_(False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """[rows, views, size], and NaN for a row that is not what the model takes."""
        framed = self._frame(input_ids, attention_mask)
        words = functional.embedding(framed.ids + self._learned, self.words)
        tensors = dict(zip(self._names, self.tensors, strict=True))
        depths = (0, self._recipes[0].encoder.layers // 2) if self._recipes[-1].layer_means else ()
        if isinstance(self.network, PackedNetwork):
            last, *inner = self.network.states(
                words, _Traced(framed, self._max_length), Operands(tensors), depths
            )
        else:
            states = self.network.run(words, framed.segments, framed.present.long(), depths)
            # Padding that may attend to nothing can be NaN, which no weight of zero would remove.
            last, *inner = (torch.where(framed.present[..., None], each, 0.0) for each in states)
        rows, views = input_ids.shape[0], []
        for number, (recipe, template) in enumerate(zip(self._recipes, self._templates, strict=True)):
            own = slice(number * rows, (number + 1) * rows)
            present = framed.present[own]
            if recipe.pooling == "mask":
                views += _at_masks(last[own], framed.ids[own].eq(template.vocabulary.mask or 0), recipe.reads)
            else:
                vector = pooled(last[own], present, template.pooling)
                views += [sentence_vectors(recipe.sentence, tensors, vector) if recipe.sentence else vector]
            if recipe.layer_means:
                views += [pooled(each[own], present, MEAN) for each in inner]
        return torch.where(framed.is_sound[:, None, None], torch.stack(views, 1), torch.nan)


def _at_masks(states: Tensor, is_mask: Tensor, count: int) -> list[Tensor]:
    numbers = is_mask.long().cumsum(1) * is_mask.long()
    return [(states * (numbers == number + 1)[..., None].float()).sum(1) for number in range(count)]
