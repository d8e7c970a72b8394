"""Useful FLOPs a second, as a share of this machine's matrix-product rate. Needs no Ray."""

import timeit
from collections.abc import Iterator, Sequence

import torch

import models
from benchmarks.bench import FINE_TUNED, FROZEN, SPLITS, Bench
from benchmarks.figures import Figure
from models.prompts.template import load_template

_SIDE = {"cpu": 2048, "cuda": 8192}


def measure(bench: Bench) -> Iterator[Figure]:
    [recipe], device = bench.config(FROZEN).recipes, bench.device
    texts = [text for name in SPLITS for text in getattr(bench.task, name).texts]
    models.encode(recipe, texts[:1], device)
    seconds = timeit.timeit(lambda: models.encode(recipe, texts, device), number=1)
    rate, how = useful_flops(recipe, texts) / seconds, f"{len(texts) / seconds:,.1f} texts a second."
    yield _share("Encoding", rate, matrix_rate(device, torch.float32), 0.8, how)

    def train(epochs: int, rows: models.Rows) -> None:
        task = models.Task(bench.task.labels, rows, models.Rows([], rows.labels[:0]))
        models.run_trial(bench.config(FINE_TUNED | {"epochs": epochs}), task, seed=0, device=device)

    rows, epochs = bench.task.train, FINE_TUNED["epochs"]
    train(1, models.Rows(rows.texts[:1], rows.labels[:1]))
    seconds = timeit.timeit(lambda: train(epochs, rows), number=1)
    rate = 3 * epochs * useful_flops(recipe, rows.texts) / seconds
    how = (
        f"{epochs * len(rows.texts) / seconds:,.1f} texts a second, in batches of {FINE_TUNED['batch_size']}."
    )
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    yield _share("Fine-tuning", rate, matrix_rate(device, dtype), 0.6, how)


def useful_flops(recipe: models.FeatureRecipe, texts: Sequence[str]) -> float:
    """The linear layers' forward work on real tokens. Of the last layer, only what the mask needs."""
    encoder = recipe.encoder
    tokens = sum(len(text.ids) for text in load_template(recipe).fill(texts))
    keys_and_values = 4 * encoder.hidden_size**2 * (tokens - len(texts))
    return encoder.flops(tokens, encoder.layers - 1) + keys_and_values + encoder.flops(len(texts), 1)


def matrix_rate(device: str, dtype: torch.dtype) -> float:
    """FLOPs a second in the best of several large products."""
    side = _SIDE[device]
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    # Reading a number waits for the device.
    return 2 * side**3 / min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=8))


def _share(what: str, rate: float, best: float, target: float, how: str) -> Figure:
    rates = f"{rate / 1e9:,.1f} of {best / 1e9:,.1f} GFLOP/s; {how}"
    return Figure(
        f"{what}: useful FLOPs", f"{rate / best:.0%}", f"{target:.0%}", rate / best >= target, rates
    )
