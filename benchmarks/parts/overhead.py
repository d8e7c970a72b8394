"""What a study costs beyond its trials: against the same trials in a bare process pool."""

import json
import timeit
from collections.abc import Iterator
from statistics import fmean

import torch

import models
from benchmarks.baselines.pool import run_all
from benchmarks.bench import FROZEN, SPACE, WORKERS, Bench
from benchmarks.figures import Figure, estimate, pace
from search.hashing import stream
from search.planning.trials import model_settings

_PROBE_EPOCHS = 40
_SAME_NLL = 1e-3
_TURNS = 4
"""The two sides take turns, since a shared machine's speed drifts by more than the gap between them."""


def measure(bench: Bench) -> Iterator[Figure]:
    task = bench.tuning_task()
    settings = FROZEN | {"epochs": _epochs_to_fill(bench, task)}
    bench.warm_cache()
    paces, gap = [], 0.0
    for turn in range(_TURNS):
        search = {"trials": max(bench.sizes.trials // _TURNS, 4 * WORKERS), "seed": turn}
        study = bench.study(settings, tune=SPACE, search=search, seeds=1)
        ours = [trial for trial in study.trials if trial["stage"] == "tune"]
        same = [
            (
                bench.config(model_settings(json.loads(trial["settings"]))),
                stream("model", "tune", trial["repeat"], trial["seed"]),
            )
            for trial in ours
        ]
        theirs = run_all(same, task, WORKERS, bench.device)
        paces.append((pace(ours), pace(theirs)))
        gap = max(
            gap, *(abs(dict(a["validation"])["nll"] - b["nll"]) for a, b in zip(ours, theirs, strict=True))
        )
    if gap > _SAME_NLL:
        raise RuntimeError(f"the two sides ran other trials: their NLLs differ by up to {gap:.1g}")
    own, pool = map(fmean, zip(*paces, strict=True))
    what = f"{_TURNS} × {len(ours)} trials of about {bench.sizes.trial_seconds:g} s"
    how = (
        f"One ends every {own:.3f} s against {pool:.3f} s; by turn, "
        f"{', '.join(f'{a / b - 1:+.0%}' for a, b in paces)}."
    )
    title = f"{what}, after start-up, against a process pool"
    yield Figure(title, f"{own / pool - 1:+.1%} time", "at most +10%", own <= 1.1 * pool, how)
    yield estimate(what, study.planned_seconds, study.ran.seconds)


def _epochs_to_fill(bench: Bench, task: models.Task) -> int:
    config, threads = bench.config(FROZEN | {"epochs": _PROBE_EPOCHS}), torch.get_num_threads()
    torch.set_num_threads(1)
    times = timeit.repeat(
        lambda: models.run_trial(config, task, seed=0, device=bench.device), number=1, repeat=3
    )
    torch.set_num_threads(threads)
    return max(round(_PROBE_EPOCHS * bench.sizes.trial_seconds / min(times)), 1)
