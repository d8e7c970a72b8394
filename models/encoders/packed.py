"""One forward pass for BERT, RoBERTa, XLM-R, DistilBERT and ALBERT that spends nothing on padding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.encoders.batch import Batch
from models.encoders.description import Encoder
from models.encoders.dropout import Dropout
from models.encoders.layouts import LAYOUTS, Architecture, Layout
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

    def forward(self, states: Tensor, batch: Batch, reads: Tensor | None = None) -> Tensor:
        """The next states of all tokens, or of the rows `reads` alone."""
        at_reads = reads is not None
        asking = states if reads is None else states.index_select(0, reads)
        mixed = batch.attend(
            batch.rowwise(self.query, asking, at_reads=at_reads),
            batch.rowwise(self.key, states),
            batch.rowwise(self.value, states),
            self.heads,
            self.attention_dropout if self.training else 0.0,
            at_reads=at_reads,
        )
        return batch.rowwise(self._after_attention, asking, mixed, at_reads=at_reads)

    def _after_attention(self, states: Tensor, mixed: Tensor) -> Tensor:
        states = self.mix_norm(states + self.mix_dropout(self.mix(mixed)))
        change = self.shrink(self.activation(self.expand(states)))
        return self.shrink_norm(states + self.shrink_dropout(change))


class PackedNetwork(nn.Module):
    """Everything above the table of word vectors."""

    lora_targets: Sequence[str] | str = ("query", "value")

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        architecture, weights = encoder.architecture, load_weights(encoder)
        layout = LAYOUTS[architecture.family]
        positions = weights.read("embeddings.position_embeddings.weight")
        self.positions = nn.Parameter(positions[architecture.first_position :])
        segments = "embeddings.token_type_embeddings.weight"
        self.segment = nn.Parameter(weights.read(segments, [0])) if segments in weights else None
        self.norm = weights.norm("embeddings.LayerNorm")
        self.dropout = Dropout(architecture.dropout)
        self.projection = weights.linear(layout.projection) if layout.projection else nn.Identity()
        self.depth = architecture.layers
        distinct = 1 if layout.shared else self.depth
        self.layers = nn.ModuleList(
            Layer(weights, layout, architecture, number) for number in range(distinct)
        )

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
        if self.segment is not None:
            words = words + self.segment
        states = self.dropout(self.norm(words + self.positions.index_select(0, batch.positions)))
        return self._through(batch.rowwise(self.projection, states), batch, range(depth))

    def upper(self, states: Tensor, batch: Batch, depth: int) -> Tensor:
        """Goes on from the states after `depth` layers. The last layer computes only what is read."""
        states = self._through(states, batch, range(depth, self.depth - 1))
        states = self._layer(self.depth - 1)(states, batch, batch.reads)
        return batch.pool(states) if batch.reads is None else states.unflatten(0, (len(batch.lengths), -1))

    def _through(self, states: Tensor, batch: Batch, layers: range) -> Tensor:
        for number in layers:
            states = self._layer(number)(states, batch)
        return states

    def _layer(self, number: int) -> nn.Module:
        return self.layers[number % len(self.layers)]
