"""Frozen features of texts."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.encoders.batch import TOKEN_BLOCK, Batch, ExactBatch, by_length
from models.encoders.loading import load_pretrained
from models.encoders.recipe import FeatureRecipe
from models.prompts.template import Tokens, load_template
from models.runtime import fast_arithmetic

_TEXTS_AT_ONCE = 8192
"""Bounds the memory that token ids take."""


def encode(recipe: FeatureRecipe, texts: Sequence[str], device: str = "cpu") -> NDArray[np.float32]:
    """[texts, recipe.width]. On a CPU a text's row is the same, bit for bit, in any company and order."""
    features = np.empty((len(texts), recipe.width), np.float32)
    where = torch.device(device)

    def read(batch: Batch, _: list[int]) -> Tensor:
        pretrained = load_pretrained(recipe.encoder, where)
        return pretrained.network(pretrained.words[batch.ids], batch)

    with fast_arithmetic():
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            tokens = load_template(recipe).fill(texts[start : start + _TEXTS_AT_ONCE])
            for group, vectors in run_frozen(read, tokens, where):
                features[np.add(group, start)] = vectors.flatten(1).cpu().numpy()
    return features


def run_frozen(
    function: Callable[[Batch, list[int]], Tensor],
    texts: Sequence[Tokens],
    device: torch.device,
    *,
    exact: bool = True,
) -> Iterator[tuple[list[int], Tensor]]:
    """Calls `function(batch, positions)` without gradients on batches of like length, halving any that
    does not fit in memory. Gives each batch's positions and its result."""
    on_cpu = device.type == "cpu"
    kind = ExactBatch if exact and on_cpu else Batch
    waiting = list(by_length([len(text.ids) for text in texts], (4 if on_cpu else 32) * TOKEN_BLOCK))
    while waiting:
        group = waiting.pop()
        try:
            with torch.no_grad():
                result = function(kind([texts[row] for row in group], device), group)
        except torch.OutOfMemoryError:
            if len(group) == 1:
                raise
            waiting += [group[: len(group) // 2], group[len(group) // 2 :]]
        else:
            yield group, result
