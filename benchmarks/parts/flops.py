"""Useful FLOPs a second, as a share of this machine's matrix-product rate. Needs no Ray."""

import timeit
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import torch

import models
from benchmarks.bench import FINE_TUNED, FROZEN, SPLITS, Bench
from benchmarks.figures import Figure
from models.encoders.operands import Operands
from models.encoders.template import load_template

_SIDE = {"cpu": 2048, "cuda": 8192}


def measure(bench: Bench) -> Iterator[Figure]:
    [recipe], device = bench.config(FROZEN).recipes, bench.device
    texts = [text for name in SPLITS for text in getattr(bench.task, name).texts]
    models.encode(recipe, texts[:1], device)
    yield _share(
        "Encoding",
        lambda: models.encode(recipe, texts, device),
        len(texts),
        useful_flops(recipe, texts),
        bench,
    )

    def train(epochs: int, rows: models.Rows) -> None:
        task = models.Task(bench.task.labels, rows, models.Rows([], rows.labels[:0]))
        models.run_trial(bench.config(FINE_TUNED | {"epochs": epochs}), task, seed=0, device=device)

    rows, epochs, threads = bench.task.train, FINE_TUNED["epochs"], torch.get_num_threads()
    train(1, models.Rows(rows.texts[:1], rows.labels[:1]))
    flops = 3 * epochs * useful_flops(recipe, rows.texts)
    # A study's workers have one thread each, wherever there is the memory for so many.
    for own in sorted({1, threads}) if device == "cpu" else [threads]:
        torch.set_num_threads(own)
        what = f"Fine-tuning in batches of {FINE_TUNED['batch_size']}, threads: {own}"
        yield _share(what, lambda: train(epochs, rows), epochs * len(rows.texts), flops, bench, trains=True)


def useful_flops(recipe: models.FeatureRecipe, texts: Sequence[str]) -> float:
    """The linear layers' forward work on real tokens. Of the last layer, only what the mask needs."""
    encoder = recipe.encoder
    tokens = sum(len(text.ids) for text in load_template(recipe).fill(texts))
    keys_and_values = 4 * encoder.hidden_size**2 * (tokens - len(texts))
    return encoder.flops(tokens, encoder.layers - 1) + keys_and_values + encoder.flops(len(texts), 1)


def matrix_rates(device: str, dtype: torch.dtype) -> tuple[float, float]:
    """FLOPs a second in the best of several large products: torch's own, and the quickest library's."""
    side = _SIDE[device]
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    layer = Operands({"layer.weight": matrix}, dtype)

    def rate(product: Callable[[], torch.Tensor]) -> float:
        # Reading a number waits for the device.
        return 2 * side**3 / min(timeit.repeat(lambda: product()[0, 0].item(), number=1, repeat=5))

    plain = rate(lambda: matrix @ matrix)
    return plain, max(plain, rate(lambda: layer.linear("layer", matrix[None])[0]))


def _share(
    what: str, work: Callable[[], object], texts: int, flops: float, bench: Bench, *, trains: bool = False
) -> Figure:
    """The machine's rate is measured before and after the work, since a shared machine's speed drifts."""
    dtype = torch.bfloat16 if trains and bench.device == "cuda" else torch.float32
    before = matrix_rates(bench.device, dtype)
    seconds = timeit.timeit(work, number=1)
    plain, best = map(fmean, zip(before, matrix_rates(bench.device, dtype), strict=True))
    rate, target = flops / seconds, 0.6 if trains else 0.8
    shares = f"{rate / best:.0%} of the quickest library's rate, {rate / plain:.0%} of torch's"
    how = (
        f"{rate / 1e9:,.1f} GFLOP/s, against {best / 1e9:,.1f} and {plain / 1e9:,.1f}; "
        f"{texts / seconds:,.1f} texts a second."
    )
    return Figure(f"{what}: useful FLOPs", shares, f"{target:.0%}", rate / best >= target, how)
