"""How long trials take, from a count of their work and the speed of the machine."""

import time
from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

import models
from search.planning.rows import count_tokens
from search.planning.work import Work

START_SECONDS = 3.0
"""Reading the study and its data, and importing torch."""
RAY_SECONDS = 3.0
"""What starting and stopping a Ray adds to that."""

_EFFICIENCY = 0.7
"""The share of the matrix-product rate that trials reach."""
_TRIAL_SECONDS = 0.012
_STEP_SECONDS = 1.2e-3
"""What a step costs a core beside its arithmetic. A fused group pays it once."""
_UPDATE_FLOPS = 150
"""An optimiser's update of one weight is bound by memory: it takes a core as long as this much arithmetic."""

TYPICAL_CORE = 40e9
"""Its arithmetic in a second."""

# These are fitted to an H100's times in bf16, which docs/performance.md gives.
GPU_FLOPS = 147e12
_GPU_UPDATE_SECONDS = 1.1e-11
_GPU_STEP_SECONDS = 0.3e-3
"""The least that a step's kernels take, however small they are."""
_LAUNCH_SECONDS = 2.8e-3
"""What a worker takes to launch them."""
_GPU_TRIAL_SECONDS = 0.1
"""What a worker takes to build, score and store a trial."""


def core_seconds(work: Work, fused: float = 1, flops: float = TYPICAL_CORE) -> float:
    """One trial's share of the time of a group of `fused`."""
    arithmetic = work.flops + work.updates * _UPDATE_FLOPS
    return _TRIAL_SECONDS + arithmetic / flops + work.steps * _STEP_SECONDS / fused


def gpu_seconds(work: Work, fused: float = 1, workers: float = 1) -> float:
    """One trial's share of a GPU's time. Its workers launch kernels side by side, but compute in turn."""
    steps = work.steps / fused
    computing = work.flops / GPU_FLOPS + work.updates * _GPU_UPDATE_SECONDS + steps * _GPU_STEP_SECONDS
    return max(computing, (_GPU_TRIAL_SECONDS + steps * _LAUNCH_SECONDS) / workers)


def encoding_flops(recipe: models.FeatureRecipe, texts: Sequence[str]) -> float:
    around = count_tokens(recipe.template)
    return recipe.flops(sum(min(count_tokens(text) + around, recipe.max_length) for text in texts))


def measure_core() -> float:
    """One core's arithmetic in a second, from a tenth of a second of matrix products."""
    matrix = np.ones((768, 768), np.float32)
    times = []
    with threadpool_limits(1):
        for _ in range(6):
            start = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - start)
    return _EFFICIENCY * 2 * 768**3 / min(times)
