"""One forward pass for BERT, RoBERTa, XLM-R, MPNet, DistilBERT and ALBERT, and any number of trials."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.encoders.batch import Batch
from models.encoders.description import Encoder
from models.encoders.layouts import LAYOUTS
from models.encoders.masks import Masks, Site
from models.encoders.operands import EMBEDDINGS, LORA_DOWN, LORA_UP, Operands, rows_of, with_low_rank

_LINEAR = ("joint", "mix", "expand", "shrink", "projection")


def activation(name: str) -> nn.Module:
    if name == "relu":
        return nn.ReLU()
    return nn.GELU("none" if name == "gelu" else "tanh")


def is_of_a_product(name: str) -> bool:
    """Whether this tensor is the weight or the bias of one of the pass's linear layers."""
    return name.startswith(("network.layers.", "network.projection.")) and name.split(".")[-2] in _LINEAR


class PackedNetwork:
    """Everything above the table of word vectors. It holds no weights: each pass is given them."""

    def __init__(self, encoder: Encoder) -> None:
        self._shape = shape = encoder.architecture
        layout = LAYOUTS[shape.family]
        self.layers = [f"network.layers.{0 if layout.shared else number}" for number in range(shape.layers)]
        self._activation = activation(shape.activation)
        self._after_attention = Site(False, shape.hidden_size, shape.dropout * layout.drops_after_attention)
        self._after_shrink = Site(False, shape.hidden_size, shape.dropout * layout.drops_after_feed_forward)
        self._within_attention = Site(True, shape.heads, shape.attention_dropout)

    def for_one_reader(self) -> "PackedNetwork":
        return self

    def adapted(self) -> dict[str, tuple[int, int]]:
        """The outputs and inputs of each layer that LoRA changes."""
        size = self._shape.hidden_size
        return {f"{layer}.{part}": (size, size) for layer in self.layers for part in ("query", "value")}

    def dropout_sites(self, words: Tensor, first: int) -> Counter[Site] | None:
        """From this layer on. `words` is the table of word vectors."""
        sites = [Site(False, words.shape[1], self._shape.dropout)] * (first == EMBEDDINGS)
        of_a_layer = [self._within_attention, self._after_attention, self._after_shrink]
        return Counter(site for site in sites + of_a_layer * len(self.layers[max(first, 0) :]) if site.rate)

    def states(self, words: Tensor, batch: Batch, operands: Operands, depths: Sequence[int]) -> list[Tensor]:
        """The last states, then those after each of these rising numbers of layers.

        Where the batch has places that are read, the last states are theirs alone.
        """
        found = [self.embedded(words, batch, operands)]
        for start, stop in zip([0, *depths], [*depths, len(self.layers)], strict=True):
            found.append(self.through(found[-1], batch, operands, range(start, stop)))
        return [found[-1], *found[1:-1]]

    def embedded(self, words: Tensor, batch: Batch, operands: Operands) -> Tensor:
        tensors = operands.tensors
        if (segment := tensors.get("network.segment")) is not None:
            if batch.has_segments and "network.second_segment" in tensors:
                segment = torch.where(
                    batch.segments[..., None] > 0, tensors["network.second_segment"], segment
                )
            words = words + segment
        placed = words + rows_of(tensors["network.positions"], batch.positions)
        states = operands.norm("network.norm", placed, self._shape.norm_epsilon)
        states = _dropped(
            states, operands.masks_in(EMBEDDINGS), Site(False, words.shape[-1], self._shape.dropout)
        )
        if "network.projection.weight" in tensors:
            return batch.rowwise(partial(operands.linear, "network.projection"), states).float()
        return states

    def through(self, states: Tensor, batch: Batch, operands: Operands, numbers: range) -> Tensor:
        """These layers. Each is attention and a feed-forward network, each with a residual sum and a norm."""
        table = operands.tensors.get("network.relative.table")
        relative = None if table is None else table.transpose(-1, -2)[..., batch.buckets()]
        bias, changes = batch.bias(relative, operands.dtype), self._joint_changes(operands)
        for number in numbers:
            layer, masks = self.layers[number], operands.masks_in(number)
            given = states.to(operands.dtype)
            joint = batch.rowwise(partial(operands.linear, f"{layer}.joint"), given)
            if changes:
                joint = with_low_rank(joint, given, *changes[layer])
            kept = masks.take(self._within_attention) if masks else None
            mixed = batch.attend(joint, self._shape.heads, bias, kept)
            read = batch.read if batch.has_reads and number == len(self.layers) - 1 else None
            if read:
                states, mixed = read(states), read(mixed)
            rest = partial(self._rest_of_layer, layer, operands, partial(_dropped, masks=masks, read=read))
            states = batch.rowwise(rest, states, mixed, at_reads=bool(read))
        return states

    def _rest_of_layer(
        self, layer: str, operands: Operands, dropped: Callable[..., Tensor], states: Tensor, mixed: Tensor
    ) -> Tensor:
        change = dropped(operands.linear(f"{layer}.mix", mixed), site=self._after_attention)
        states = operands.norm(f"{layer}.mix_norm", states + change, self._shape.norm_epsilon)
        wide = self._activation(operands.linear(f"{layer}.expand", states))
        change = dropped(operands.linear(f"{layer}.shrink", wide), site=self._after_shrink)
        return operands.norm(f"{layer}.shrink_norm", states + change, self._shape.norm_epsilon)

    def _joint_changes(self, operands: Operands) -> dict[str, tuple[Tensor, Tensor]]:
        """A layer's adapters of queries and of values, as one of twice the rank that leaves the keys alone.

        They are made for all layers at once, in a few launches.
        """
        if operands.lora_scales is None:
            return {}
        layers = list(dict.fromkeys(self.layers))

        def factors(part: str, side: str) -> Tensor:
            return torch.stack([operands.tensors[f"{layer}.{part}.{side}"] for layer in layers])

        downs = torch.cat([factors("query", LORA_DOWN), factors("value", LORA_DOWN)], 2)
        size, rank = self._shape.hidden_size, downs.shape[2] // 2
        of_queries = functional.pad(factors("query", LORA_UP), (0, rank, 0, size))
        ups = torch.cat([of_queries, functional.pad(factors("value", LORA_UP), (rank, 0))], 2)
        cast = downs.to(operands.dtype), (ups * operands.lora_scales).to(operands.dtype)
        return dict(zip(layers, zip(*cast, strict=True), strict=True))


def _dropped(
    states: Tensor, masks: Masks | None, site: Site, read: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    kept = masks.take(site) if masks else None
    return states if kept is None else states * (read(kept) if read else kept)
