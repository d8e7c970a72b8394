"""What a study costs beyond its trials: against the same trials in a bare process pool."""

import json
import timeit
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

import torch

import models
from benchmarks.baselines.pool import run_all
from benchmarks.bench import FROZEN, SPACE, WORKERS, Bench
from benchmarks.figures import Figure, estimate, pace
from search.hashing import stream
from search.planning.trials import model_settings

_PROBE_EPOCHS = 40


def measure(bench: Bench) -> Iterator[Figure]:
    task = replace(bench.frozen_task, test=None)
    settings = FROZEN | {"epochs": _epochs_to_fill(bench, task)}
    bench.warm_cache()
    study = bench.study(settings, tune=SPACE, search={"trials": bench.sizes.trials}, seeds=1)
    ours = [trial for trial in study.trials if trial["stage"] == "tune"]
    same = [
        (
            bench.config(model_settings(json.loads(trial["settings"]))),
            stream("model", "tune", trial["repeat"], trial["seed"]),
        )
        for trial in ours
    ]
    theirs = run_all(same, task, WORKERS, bench.device)
    gap = max(abs(dict(a["validation"])["nll"] - b["nll"]) for a, b in zip(ours, theirs, strict=True))
    slower = pace(ours) / pace(theirs) - 1
    what = f"{len(ours)} trials of about {bench.sizes.trial_seconds:g} s"
    how = (
        f"One ends every {pace(ours):.3f} s against {pace(theirs):.3f} s, and the median takes "
        f"{median(trial['seconds'] for trial in ours):.2f} s. Their NLLs differ by at most {gap:.1g}."
    )
    title = f"{what}, after start-up, against a process pool"
    yield Figure(title, f"{slower:+.1%} time", "at most +10%", slower <= 0.1, how)
    yield estimate(what, study.planned_seconds, study.ran.seconds)


def _epochs_to_fill(bench: Bench, task: models.Task) -> int:
    config, threads = bench.config(FROZEN | {"epochs": _PROBE_EPOCHS}), torch.get_num_threads()
    torch.set_num_threads(1)
    times = timeit.repeat(
        lambda: models.run_trial(config, task, seed=0, device=bench.device), number=1, repeat=3
    )
    torch.set_num_threads(threads)
    return max(round(_PROBE_EPOCHS * bench.sizes.trial_seconds / min(times)), 1)
