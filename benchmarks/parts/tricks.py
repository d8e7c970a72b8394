"""What each trick in `models` saves by itself, in the study where it should save most. Needs no Ray."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

import models
from benchmarks import plain_torch
from benchmarks.bench import FINE_TUNED, FROZEN, MLP, PROBE, WORKERS, Bench
from benchmarks.figures import Figure
from benchmarks.materials import shots_of
from benchmarks.sweeps import run_together
from benchmarks.turns import cpu_seconds
from models.encoders.precision import does_bf16

_WORTH_KEEPING = 0.05


@dataclass(frozen=True)
class Share:
    """One worker's share of a study, as a piece of work that is done many times."""

    what: str
    piece: Callable[[], object]
    pieces: float
    starts: int
    """How often both sides are started afresh."""
    turns: int
    """How many pieces are timed after each start."""


def measure(bench: Bench) -> Iterator[Figure]:
    mlp, probe, tuning = _heads(bench, MLP, 32), _heads(bench, PROBE, 1), _fine_tuning(bench)
    for trick, undo, share in (
        ("AdamW's kernel, called directly", plain_torch.adamw, mlp),
        ("The backward pass, started directly", plain_torch.backward, mlp),
        ("Leaving vmap by private calls", plain_torch.lifting, mlp),
        ("Our own L-BFGS", plain_torch.lbfgs, probe),
        ("bf16 weights in oneDNN's layout", plain_torch.bf16_weights, _encoding(bench)),
        ("Products by oneDNN and OpenBLAS on AMD", plain_torch.products, tuning),
        ("`mallopt`", plain_torch.allocator, _encoding(bench)),
    ):
        if undo in (plain_torch.bf16_weights, plain_torch.allocator) and not does_bf16(torch.device("cpu")):
            yield Figure(trick, "not measured", how="This CPU has no native bf16.")
        else:
            yield saving(trick, undo, replace(share, starts=1, turns=2) if bench.quick else share)


def saving(trick: str, undo: Callable[[], None], share: Share) -> Figure:
    timed = np.stack([cpu_seconds(share.piece, [None, undo], share.turns) for _ in range(share.starts)], 1)
    # Each later turn gives an estimate of the whole share.
    ours, plain = (timed[..., :1] + (share.pieces - 1) * timed[..., 1:]).reshape(2, -1)
    low, saved, high = np.quantile(1 - ours / plain, [0.25, 0.5, 0.75])
    how = (
        f"{share.what}: {np.median(ours):.1f} s of CPU against {np.median(plain):.1f} s, with the imports. "
        f"The median of {len(ours)} pairs of turns; quartiles {low:.1%} and {high:.1%}."
    )
    return Figure(trick, f"saves {saved:.1%}", f"{_WORTH_KEEPING:.0%}", bool(saved >= _WORTH_KEEPING), how)


def _heads(bench: Bench, settings: Mapping[str, Any], fused: int) -> Share:
    config, trials = bench.config(settings), bench.sizes.trials // WORKERS
    task = replace(bench.task_for(config), test=None)
    group = [models.TrialSpec(config, task, seed) for seed in range(fused)]
    what = f"{trials} `{settings['method']}` trials on cached features"
    return Share(what, partial(run_together, group, "cpu"), max(trials / fused, 2), 5, 4)


def _fine_tuning(bench: Bench) -> Share:
    """A piece is a third of a trial: one epoch, and a third of its scoring."""
    task, epochs, trials = bench.task, FINE_TUNED["epochs"], 5
    rows = (len(task.validation.labels) + len(task.test.labels)) // epochs
    scored = shots_of(task.test, rows // len(task.labels.names))
    trial = models.TrialSpec(
        bench.config(FINE_TUNED | {"epochs": 1}), models.Task(task.labels, task.train, scored), 0
    )
    return Share(f"{trials} fine-tuning trials", partial(run_together, [trial], "cpu"), trials * epochs, 1, 6)


def _encoding(bench: Bench) -> Share:
    [recipe] = bench.config(FROZEN | {"feature_precision": "bf16"}).recipes
    texts, count = list(bench.task.validation.texts), 2000
    return Share(
        f"{count:,} texts encoded in bf16", partial(models.encode, recipe, texts), count / len(texts), 1, 6
    )
