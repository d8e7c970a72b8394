"""Fused heads on a GPU, against one trial at a time in plain torch.

Both sides get the same rows and steps, with frozen features at hand, and score the validation rows once.
Each first warms up with one epoch. Each trial ends by reading its score, which waits for the device.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

import models
from benchmarks.figures import Figure, side_by_side
from benchmarks.gpu_check import supplies
from benchmarks.gpu_check.parts import Setup
from benchmarks.materials import Materials
from benchmarks.sweeps import SHARED, fusing, run_together

_FUSED, _TARGET = 32, 20
"""Launches bound a small step, and 32 heads may take 1.5 times the launches of one: 32 / 1.5 is 21."""
_PLAIN_TRIALS = 2
"""The scripts' trials run one after another, so a few give their pace."""


def measure(setup: Setup) -> Iterator[Figure]:
    materials = supplies.load(setup)
    for method in ("mlp", "tara_tml"):
        epochs = {"epochs": 2} if materials.quick else {}
        config = materials.config({**SHARED, "method": method, "precision": "bf16", **epochs})
        ours, outcomes = _fused(materials, config)
        theirs, plain_scores = _plain(materials, config, method)
        values, rows = config.values, len(materials.task.train.labels)
        what = f"{_FUSED} `{method}` heads"
        yield Figure(
            f"{what}, against plain torch",
            f"{theirs / ours:.2f}× as fast",
            f"{_TARGET}×",
            theirs / ours >= _TARGET,
            f"{ours:.3f} s a trial against {theirs:.3f} s. {values['epochs']} epochs on {rows} rows in "
            f"batches of {values['batch_size']}, in {fusing(outcomes)}. "
            "Both sides keep heads in fp32, the quicker for so little work.",
        )
        scores = [outcome.validation["weighted_f1"] for outcome in outcomes[:_PLAIN_TRIALS]]
        yield side_by_side(what, scores, plain_scores, "On validation rows.")


def _fused(materials: Materials, config: models.Config) -> tuple[float, list[models.Outcome]]:
    """Seconds a trial, and the outcomes."""
    task = replace(materials.task_for(config), test=None)

    def run(config: models.Config) -> list[models.Outcome]:
        group = [models.TrialSpec(config, task, seed) for seed in range(_FUSED)]
        return run_together(group, materials.device)

    run(models.revise(config, {"epochs": 1}))
    start = time.perf_counter()
    outcomes = run(config)
    return (time.perf_counter() - start) / _FUSED, outcomes


def _plain(materials: Materials, config: models.Config, method: str) -> tuple[float, list[float]]:
    """Seconds a trial, and the scores."""
    script, job = import_module(f"benchmarks.baselines.{method}"), materials.job(config.values)
    materials.precompute(config.values)

    def score(seed: int, **changes: Any) -> float:
        return script.run_trial(job, job.settings | changes, seed, ["validation"])["validation"]

    score(0, epochs=1)
    start = time.perf_counter()
    scores = [score(seed) for seed in range(_PLAIN_TRIALS)]
    return (time.perf_counter() - start) / _PLAIN_TRIALS, scores
