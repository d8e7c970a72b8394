"""bf16 against fp32 on one thread of the CPU, as a study's workers have. Needs no Ray."""

import time
from collections.abc import Iterator
from dataclasses import replace

import torch

import models
from benchmarks.bench import FINE_TUNED, FROZEN, Bench
from benchmarks.figures import Figure, side_by_side, speed_up
from benchmarks.materials import SPLITS, shots_of
from models.encoders.precision import does_bf16

_PRECISIONS = ("bf16", "fp32")
_HEAD_SEEDS, _TUNED_SEEDS, _TURNS = 4, 3, 2


def measure(bench: Bench) -> Iterator[Figure]:
    if not does_bf16(torch.device("cpu")):
        how = "This CPU has no native bf16, and emulating it is many times slower."
        yield Figure("bf16 against `fp32` on a CPU", "not measured", how=how)
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield from _encoding(bench)
        yield from _fine_tuning(bench)
    finally:
        torch.set_num_threads(threads)


def _encoding(bench: Bench) -> Iterator[Figure]:
    configs = {p: bench.config(FROZEN | {"feature_precision": p}) for p in _PRECISIONS}
    seconds, tasks = dict.fromkeys(_PRECISIONS, 0.0), {}
    for config in configs.values():
        models.encode(config.recipes[0], bench.task.train.texts[:1], "cpu")
    # The sides take turns, since a shared machine's speed drifts.
    for precision in _PRECISIONS * _TURNS:
        [recipe], start = configs[precision].recipes, time.perf_counter()
        splits = {name: getattr(bench.task, name) for name in SPLITS}
        for name, rows in splits.items():
            splits[name] = replace(rows, features={recipe.key: models.encode(recipe, rows.texts, "cpu")})
        seconds[precision] += (time.perf_counter() - start) / _TURNS
        tasks[precision] = replace(bench.task, **splits)
    what = "Encoding on a CPU, `feature_precision: bf16` against `fp32`"
    yield speed_up(what, *seconds.values(), 1.6, f"{bench.rows}; the mean of {_TURNS} turns.")
    scores = (
        [models.run_trial(configs[p], tasks[p], seed=seed).test["weighted_f1"] for seed in range(_HEAD_SEEDS)]
        for p in _PRECISIONS
    )
    yield side_by_side(what, *scores, "The masked-language head on those features, on test rows.")


def _fine_tuning(bench: Bench) -> Iterator[Figure]:
    # Only the test rows are scored, once.
    task = models.Task(bench.task.labels, bench.task.train, validation=bench.task.test)
    few, seeds = shots_of(task.train, 1), range(1 if bench.quick else _TUNED_SEEDS)
    configs = {p: bench.config(FINE_TUNED | {"precision": p}) for p in _PRECISIONS}
    for config in configs.values():
        models.run_trial(models.revise(config, {"epochs": 1}), models.Task(task.labels, few, few), seed=0)
    seconds, scores = dict.fromkeys(_PRECISIONS, 0.0), {p: [] for p in _PRECISIONS}
    for seed in seeds:
        for precision, config in configs.items():
            start = time.perf_counter()
            scores[precision].append(models.run_trial(config, task, seed=seed).validation["weighted_f1"])
            seconds[precision] += (time.perf_counter() - start) / len(seeds)
    what = "Fine-tuning on a CPU, `precision: bf16` against `fp32`"
    how = (
        f"The whole encoder, {FINE_TUNED['epochs']} epochs on {len(task.train.labels)} rows in batches of "
        f"{FINE_TUNED['batch_size']}, then {len(task.validation.labels)} rows scored; the mean over seeds."
    )
    yield speed_up(what, *seconds.values(), 1.4, how)
    yield side_by_side(what, *scores.values(), "On test rows.")
