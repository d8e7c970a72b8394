"""Groups of trials that differ as those of a study do."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import models
from benchmarks.materials import TEMPLATE, Materials, shots_of

HEADS = {
    name: {"method": name}
    for name, method in models.METHODS.items()
    if method.base == "none" and not method.whole
}
"""Prototypes are never fused."""
ADAPTERS = {
    "lora": {"method": "prompt", "train": "lora"},
    "soft": {"method": "prompt", "prompt": "soft"},
    "p_tuning": {"method": "prompt", "prompt": "p_tuning"},
}
FINE_TUNINGS = {
    "top": {"method": "prompt", "train": "top"},
    "all": {"method": "prompt", "train": "all"},
    "contrastive": {"method": "contrastive"},
}
SHARED = {"template": TEMPLATE, "pooling": "mask", "score_epochs": False}
# `orthogonal` is left out: there the first gradients of W and S are rounding errors, which Adam scales up to
# whole steps, so two runs that round differently part by more than any fault of fusing would show.
_INITS = ("gaussian", "xavier", "eye")


def own_settings(config: models.Config, place: int) -> dict[str, Any]:
    """What sets one trial of a group apart. The first is the config itself."""
    scale = 1 / (1 + place / 4)
    scaled = (
        "lr",
        "encoder_lr",
        "weight_decay",
        "penalty",
        *(f"{term}_weight" for term in config.method.terms),
    )
    droppable = [[], *([term] for term in (*config.method.terms, "l2"))]
    return {
        **{name: config.values[name] * scale for name in scaled if name in config.values},
        "init": _INITS[place % len(_INITS)],
        "without": droppable[place % len(droppable)],
    }


def sweep(
    materials: Materials, settings: Mapping[str, Any], count: int, shots: int
) -> list[models.TrialSpec]:
    """Their seeds, training rows, rates, decays, inits, loss weights and dropped terms all differ."""
    config = materials.config({**SHARED, **settings})
    task = materials.task_for(config)
    return [
        models.TrialSpec(
            models.revise(config, own_settings(config, place)),
            replace(task, train=shots_of(task.train, shots, place)),
            seed=place,
        )
        for place in range(count)
    ]


def run_together(trials: Sequence[models.TrialSpec], device: str) -> list[models.Outcome]:
    """A trial that fails would make its group look quick, so here it fails the benchmark."""
    outcomes = []
    for result in models.run_trials(trials, device=device):
        if isinstance(result, Exception):
            raise result
        outcomes.append(result)
    return outcomes


def fusing(outcomes: Sequence[models.Outcome]) -> str:
    """How the trials were in fact grouped."""
    sizes = " and ".join(str(size) for size in sorted({outcome.fused for outcome in outcomes}, reverse=True))
    reasons = "; ".join(sorted({outcome.split_because for outcome in outcomes} - {""}))
    return f"groups of {sizes}" + f" ({reasons})" * bool(reasons)
