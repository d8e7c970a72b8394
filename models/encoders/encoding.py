"""Frozen features of texts."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.encoders.batch import Batch, ExactBatch
from models.encoders.batching import lay_out, reading_order
from models.encoders.description import Encoder
from models.encoders.loading import load_pretrained
from models.encoders.operands import Operands
from models.encoders.precision import DTYPES
from models.encoders.recipe import FeatureRecipe
from models.encoders.sentence_modules import sentence_tensors, sentence_vectors
from models.encoders.template import Tokens, load_template
from models.runtime import fast_arithmetic, is_out_of_memory

_TEXTS_AT_ONCE = 8192
"""Bounds the memory that token ids take."""

_Result = TypeVar("_Result")


def encode(recipe: FeatureRecipe, texts: Sequence[str], device: str = "cpu") -> NDArray[np.float32]:
    """[texts, recipe.width]. On a CPU a text's row is the same, bit for bit, in any company and threads."""
    features = np.empty((len(texts), recipe.width), np.float32)
    if not len(texts):
        return features
    where, dtype = torch.device(device), DTYPES[recipe.precision]
    pretrained = load_pretrained(recipe.encoder, where, dtype)
    operands = Operands(pretrained.shared | sentence_tensors(recipe, where), dtype)

    def read(batch: Batch) -> Tensor:
        depths = (0, recipe.encoder.layers // 2) if recipe.layer_means else ()
        states = pretrained.network.states(pretrained.words[batch.ids], batch, operands, depths)
        return views(recipe, batch, operands, *states)[0].flatten(1)

    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        tokens = load_template(recipe).fill(texts[start : start + _TEXTS_AT_ONCE], torch.get_num_threads())
        # Fetched together, so that a GPU works on one batch while the next is laid out.
        groups, vectors = zip(*run_frozen(read, recipe.encoder, tokens, where), strict=True)
        features[start + np.concatenate(groups)] = torch.cat(vectors).cpu().numpy()
    return features


def views(recipe: FeatureRecipe, batch: Batch, operands: Operands, last: Tensor, *inner: Tensor) -> Tensor:
    """[trials, texts, views, size], from what a network's `states` gives."""
    vectors = (last if batch.has_reads else batch.pool(last, batch.pooling)).float()
    if recipe.sentence:
        modules = partial(sentence_vectors, recipe.sentence, operands.tensors)
        vectors = batch.rowwise(modules, vectors, at_reads=True)
    means = [batch.pool(states.float())[:, :, None] for states in inner]
    vectors = vectors.unflatten(1, (-1, recipe.reads))
    return torch.cat([vectors, *means], 2) if means else vectors


def run_frozen(
    function: Callable[[Batch], _Result], encoder: Encoder, texts: Sequence[Tokens], device: torch.device
) -> Iterator[tuple[list[int], _Result]]:
    """Calls a function without gradients on batches of the texts, which on a CPU are exact ones. Gives each
    batch's positions and its result."""
    on_cpu = device.type == "cpu"

    def run(group: list[int]) -> _Result:
        own = [texts[row] for row in group]
        batch = ExactBatch(own) if on_cpu else lay_out([own], encoder, device)
        Batch.send([batch], device)
        with torch.no_grad(), fast_arithmetic():
            return function(batch)

    lengths = np.array([[len(text.ids) for text in texts]], np.int64)
    [order], groups = reading_order(lengths, encoder, device)
    return run_groups(run, [order[group].tolist() for group in groups], device)


def run_groups(
    run: Callable[[list[int]], _Result], groups: list[list[int]], device: torch.device
) -> Iterator[tuple[list[int], _Result]]:
    return _a_thread_each(run, groups) if device.type == "cpu" else halving(run, groups)


def _a_thread_each(
    run: Callable[[list[int]], _Result], groups: list[list[int]]
) -> Iterator[tuple[list[int], _Result]]:
    """Threads that share a matrix product round its rows differently. Given a batch each, they give the
    same numbers however many they are, and never wait for each other."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield from zip(groups, map(run, groups), strict=True)
        return
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield from zip(groups, pool.map(run, groups), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def halving(
    run: Callable[[list[int]], _Result], waiting: list[list[int]]
) -> Iterator[tuple[list[int], _Result]]:
    """Halves any batch that does not fit in memory."""
    while waiting:
        group = waiting.pop()
        try:
            result = run(group)
        except Exception as error:
            if len(group) == 1 or not is_out_of_memory(error):
                raise
            waiting += [group[: len(group) // 2], group[len(group) // 2 :]]
        else:
            yield group, result
