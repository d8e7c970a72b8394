"""One forward pass for BERT, RoBERTa, XLM-R, MPNet, DistilBERT and ALBERT that spends nothing on padding."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from models.encoders.batch import Batch
from models.encoders.description import Encoder
from models.encoders.dropout import Dropout
from models.encoders.layouts import LAYOUTS, Architecture, Layout
from models.encoders.masks import Site
from models.encoders.operands import Operands, operands
from models.encoders.precision import product_dtype
from models.encoders.relative import RelativeBias
from models.encoders.row_batch import RowBatch
from models.encoders.weights import Weights, load_weights


def activation(name: str) -> nn.Module:
    if name == "relu":
        return nn.ReLU()
    return nn.GELU("none" if name == "gelu" else "tanh")


class Layer(nn.Module):
    """Self-attention and a feed-forward network, each followed by a residual sum and a norm."""

    def __init__(self, weights: Weights, layout: Layout, architecture: Architecture, number: int) -> None:
        super().__init__()
        prefix = layout.layer.format(number)
        self.heads = architecture.heads
        self.attention_dropout = architecture.attention_dropout
        self.query = weights.linear(prefix + layout.query)
        self.key = weights.linear(prefix + layout.key)
        self.value = weights.linear(prefix + layout.value)
        self.mix = weights.linear(prefix + layout.mix)
        self.mix_dropout = Dropout(architecture.dropout if layout.drops_after_attention else 0.0)
        self.mix_norm = weights.norm(prefix + layout.mix_norm)
        self.expand = weights.linear(prefix + layout.expand)
        self.activation = activation(architecture.activation)
        self.shrink = weights.linear(prefix + layout.shrink)
        self.shrink_dropout = Dropout(architecture.dropout if layout.drops_after_feed_forward else 0.0)
        self.shrink_norm = weights.norm(prefix + layout.shrink_norm)

    def forward(
        self, states: Tensor, batch: Batch, ready: Operands | None, reads: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        """The next states of all tokens, or of the rows `reads` alone. A `RowBatch` needs `ready`."""
        at_reads = reads is not None
        asking = states if reads is None else states.index_select(0, reads)
        dropout = self.attention_dropout if self.training else 0.0
        if ready and isinstance(batch, RowBatch):
            mixed = batch.attend_jointly(ready.joint(states), self.heads, dropout, bias)
            mixed = mixed if reads is None else mixed.index_select(0, reads)
        else:
            query = batch.rowwise(self.query, asking, at_reads=at_reads)
            key, value = batch.rowwise(self.key, states), batch.rowwise(self.value, states)
            mixed = batch.attend(query, key, value, self.heads, dropout, bias, at_reads=at_reads)
        rest = partial(self._after_attention, ready or self, partial(batch.drop, at_reads=at_reads))
        return batch.rowwise(rest, asking, mixed, at_reads=at_reads)

    def _after_attention(
        self, linear: "Operands | Layer", drop: Callable[..., Tensor], states: Tensor, mixed: Tensor
    ) -> Tensor:
        states = self.mix_norm(states + drop(self.mix_dropout, linear.mix(mixed)))
        change = linear.shrink(self.activation(linear.expand(states)))
        return self.shrink_norm(states + drop(self.shrink_dropout, change))

    @property
    def dropout_sites(self) -> list[Site]:
        size = self.mix.out_features
        rates = self.mix_dropout.p, self.shrink_dropout.p
        return [Site(True, self.heads, self.attention_dropout), *(Site(False, size, rate) for rate in rates)]


class PackedNetwork(nn.Module):
    """Everything above the table of word vectors."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        architecture, weights = encoder.architecture, load_weights(encoder)
        layout = LAYOUTS[architecture.family]
        positions = weights.read("embeddings.position_embeddings.weight")
        self.positions = nn.Parameter(positions[architecture.first_position :])
        segments = "embeddings.token_type_embeddings.weight"
        self.segment = nn.Parameter(weights.read(segments, [0])) if segments in weights else None
        table = weights.read(segments) if segments in weights else torch.empty(0)
        self.second_segment = nn.Parameter(table[1:2].clone()) if len(table) > 1 else None
        self.norm = weights.norm("embeddings.LayerNorm")
        self.dropout = Dropout(architecture.dropout)
        self.projection = weights.linear(layout.projection) if layout.projection else nn.Identity()
        self.relative = RelativeBias(weights.read(layout.relative_bias)) if layout.relative_bias else None
        self.depth = architecture.layers
        distinct = 1 if layout.shared else self.depth
        self.layers = nn.ModuleList(
            Layer(weights, layout, architecture, number) for number in range(distinct)
        )
        sites = [Site(False, positions.shape[1], architecture.dropout)]
        sites += self.depth * self._layer(0).dropout_sites
        self.dropout_sites = Counter(site for site in sites if site.rate)

    def forward(self, words: Tensor, batch: Batch) -> Tensor:
        """Word vectors [tokens, size] to the vectors that are read, [texts, views, hidden size]."""
        return self.upper(self.lower(words, batch, 0), batch, 0)

    def with_layer_means(self, words: Tensor, batch: Batch) -> Tensor:
        """As `forward`, then the mean of all tokens before the first layer and after the middle one."""
        first = self.lower(words, batch, 0)
        middle = self._through(first, batch, range(self.depth // 2))
        means = torch.stack([batch.mean(first), batch.mean(middle)], 1)
        return torch.cat([self.upper(middle, batch, self.depth // 2), means], 1)

    def lower(self, words: Tensor, batch: Batch, depth: int) -> Tensor:
        """The states of all tokens after this many layers."""
        if self.segment is not None and self.second_segment is not None and batch.segments is not None:
            words = words + torch.where(batch.segments[:, None] > 0, self.second_segment, self.segment)
        elif self.segment is not None:
            words = words + self.segment
        states = batch.drop(self.dropout, self.norm(words + self.positions.index_select(0, batch.positions)))
        return self._through(batch.rowwise(self.projection, states), batch, range(depth))

    def upper(self, states: Tensor, batch: Batch, depth: int) -> Tensor:
        """Goes on from the states after `depth` layers. The last layer computes only what is read."""
        states = self._through(states, batch, range(depth, self.depth))
        return batch.pool(states) if batch.reads is None else states.unflatten(0, (len(batch.lengths), -1))

    def _through(self, states: Tensor, batch: Batch, numbers: range) -> Tensor:
        ready = {}
        if numbers and isinstance(batch, RowBatch):
            distinct = list(dict.fromkeys(map(self._layer, numbers)))
            ready = dict(zip(distinct, operands(distinct, product_dtype(batch.device)), strict=True))
        bias = self.relative(batch.width) if numbers and self.relative else None
        for number in numbers:
            layer, reads = self._layer(number), batch.reads if number == self.depth - 1 else None
            states = layer(states, batch, ready.get(layer), reads, bias)
        return states

    def _layer(self, number: int) -> Layer:
        return cast(Layer, self.layers[number % len(self.layers)])
