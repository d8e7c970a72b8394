"""How long trials take, from a count of their work and the speed of the machine."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

import models
from search.planning.rows import count_tokens
from search.planning.work import Work

START_SECONDS = 3.0
"""Reading the study and its data, and importing torch."""
RAY_SECONDS = 4.5
"""What starting and stopping a Ray adds to that."""

_EFFICIENCY = 0.7
"""The share of the matrix-product rate that trials reach."""
_TRIAL_SECONDS = 0.012


@dataclass(frozen=True)
class Speed:
    flops: float
    """For each second."""
    step_seconds: float
    """What a step costs beside its arithmetic. A fused group pays it once."""

    def trial_seconds(self, work: Work, fused: float = 1) -> float:
        """One trial's share of the time of a group of `fused`."""
        return _TRIAL_SECONDS + work.flops / self.flops + work.steps * self.step_seconds / fused

    def encoding_seconds(self, recipe: models.FeatureRecipe, texts: Sequence[str]) -> float:
        around = count_tokens(recipe.template)
        return (
            recipe.flops(sum(min(count_tokens(text) + around, recipe.max_length) for text in texts))
            / self.flops
        )


TYPICAL_CORE = Speed(40e9, 1.2e-3)
TYPICAL_GPU = Speed(12e12, 1.5e-3)
"""Assumed, not measured: a mid-range data-centre GPU on small batches."""


def measure_core() -> Speed:
    """One core's speed, from a tenth of a second of matrix products."""
    matrix = np.ones((768, 768), np.float32)
    times = []
    with threadpool_limits(1):
        for _ in range(6):
            start = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - start)
    return Speed(_EFFICIENCY * 2 * 768**3 / min(times), TYPICAL_CORE.step_seconds)
