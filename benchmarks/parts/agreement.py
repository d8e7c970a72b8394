"""Each trial of a fused group against the same trial alone, for every method. Needs no Ray.

Fusing changes the order of a product's sums, and so its rounding. Most trials end about 1e-6 apart for that,
but a few end a hundred times further: Adam divides a gradient by its own size, so where one nearly cancels,
its rounding error decides a good part of a whole step. A trial that misses the target is therefore judged by
how far rounding alone moves it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import models
from benchmarks.figures import Figure
from benchmarks.materials import Materials, shots_of
from benchmarks.sweeps import ADAPTERS, FINE_TUNINGS, HEADS, fusing, run_together, sweep

_SHORT = {"epochs": 2, "batch_size": 8, "precision": "fp32"}
_TRIALS, _SHOTS = 5, 2
_TOLERANCE = 1e-4
"""A hundred times what rounding does to a usual trial, and far below what another rate or seed does."""
_RERUNS, _MARGIN = 8, 3
"""A ninth draw of normal noise is over three times the largest of eight others once in 1,000."""
_PRODUCTS = {"mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_"}


def measure(materials: Materials) -> Iterator[Figure]:
    lacking = None
    for name, settings in (HEADS | ADAPTERS | FINE_TUNINGS).items():
        try:
            yield compare(name, sweep(materials, settings | _SHORT, _TRIALS, _SHOTS), materials.device)
        except ModuleNotFoundError as error:
            lacking = error  # Only some methods need geoopt.
    if lacking:
        raise lacking


def compare(name: str, trials: Sequence[models.TrialSpec], device: str) -> Figure:
    trials = [_with_few_scored_rows(trial) for trial in trials]
    together = _run(trials, device)
    what = f"`{name}`, fused against alone: largest difference"
    how = f"Of test probabilities and epochs' losses; {len(trials)} trials in {fusing(together)}, "
    how += "fp32, dropout on."
    if all(outcome.fused == 1 for outcome in together):
        return Figure(what, "it was not fused", how=how)
    gaps, met, target = [], True, "within 1e-4"
    for trial, fused in zip(trials, together, strict=True):
        [alone] = _run([trial], device)
        gaps.append(_largest_difference(fused, alone))
        if gaps[-1] <= _TOLERANCE:
            continue
        moved = _sensitivity(trial, alone, device)
        met = met and gaps[-1] <= _MARGIN * moved
        target = f"within 1e-4, or {_MARGIN}× what rounding does to that trial"
        how += (
            f" Seed {trial.seed} misses 1e-4 with {gaps[-1]:.1e}; alone, it moves by up to {moved:.1e} "
            f"in {_RERUNS} runs whose products are rounded otherwise."
        )
    return Figure(what, f"{np.max(gaps):.1e}", target, met, how)


class OtherRounding(TorchDispatchMode):
    """Moves each entry of each product by about one step of float32: up, down or not at all."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = np.random.default_rng(seed)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if operator.overloadpacket.__name__ in _PRODUCTS and result.dtype == torch.float32:
            signs = torch.from_numpy(self._generator.integers(-1, 2, result.shape, np.int8))
            result.mul_(1 + signs.to(result.device) * torch.finfo(torch.float32).eps)
        return result


def _sensitivity(trial: models.TrialSpec, alone: models.Outcome, device: str) -> float:
    """The furthest that a lone trial moves from itself under other roundings."""
    moves = []
    for seed in range(_RERUNS):
        with OtherRounding(seed):
            [again] = _run([trial], device)
        moves.append(_largest_difference(again, alone))
    return max(moves)


def _run(trials: Sequence[models.TrialSpec], device: str) -> list[models.Outcome]:
    """Without the outcomes' hold on their models, which may be whole encoders."""
    return [replace(outcome, weights=bytes) for outcome in run_together(trials, device)]


def _with_few_scored_rows(trial: models.TrialSpec) -> models.TrialSpec:
    few = {split: shots_of(getattr(trial.task, split), _SHOTS) for split in ("validation", "test")}
    return replace(trial, task=replace(trial.task, **few))


def _largest_difference(one: models.Outcome, other: models.Outcome) -> float:
    """A loss above 1 is compared by its share, since float32 holds no more digits for being large."""
    losses = zip(*([epoch["loss"] for epoch in each.curves] for each in (one, other)), strict=True)
    probabilities = np.abs(one.predictions.probabilities - other.predictions.probabilities).max()
    return max([float(probabilities), *(abs(a - b) / max(abs(b), 1) for a, b in losses)])
