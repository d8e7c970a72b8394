"""One fine-tuning trial with its evaluation, against the Trainer. Needs no Ray."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean

import models
from benchmarks.baselines import trainer
from benchmarks.bench import FINE_TUNED, Bench
from benchmarks.figures import Figure, side_by_side, speed_up

_WARM_UP_ROWS = 2


def measure(bench: Bench) -> Iterator[Figure]:
    config, job = bench.config(FINE_TUNED), bench.job(FINE_TUNED)
    # Only the test rows are scored, once, on both sides.
    task = models.Task(bench.task.labels, bench.task.train, validation=bench.task.test)

    def ours(seed: int) -> float:
        return models.run_trial(config, task, seed=seed, device=bench.device).validation["weighted_f1"]

    def theirs(seed: int, grouped: bool) -> float:
        return trainer.run_trial(job, FINE_TUNED | {"group_by_length": grouped}, seed, ["test"])["test"]

    _warm_up(bench)
    own = [_timed(ours, seed) for seed in range(2)]
    plain, grouped = _timed(theirs, 0, False), _timed(theirs, 1, True)
    seconds = fmean(seconds for seconds, _ in own)
    how = (
        f"The whole encoder, {FINE_TUNED['epochs']} epochs on {len(task.train.labels)} rows in batches of "
        f"{FINE_TUNED['batch_size']}, then {len(task.validation.labels)} rows scored; models already loaded."
    )
    what = "One fine-tuning trial"
    yield speed_up(f"{what}, against the Trainer on the masked-language model", seconds, plain[0], 2, how)
    yield speed_up(f"{what}, against the Trainer with length grouping", seconds, grouped[0], 1.3, "The same.")
    scores = [score for _, score in own], [plain[1], grouped[1]]
    yield side_by_side(what, *scores, "On test rows; the Trainer's second seed has length grouping.")


def _warm_up(bench: Bench) -> None:
    """A step on each side, which loads its model and whatever it imports late."""
    settings, train = FINE_TUNED | {"epochs": 1}, bench.task.train
    few = models.Rows(train.texts[:_WARM_UP_ROWS], train.labels[:_WARM_UP_ROWS])
    task = models.Task(bench.task.labels, few, few)
    models.run_trial(bench.config(settings), task, seed=0, device=bench.device)
    job = replace(bench.job(settings), texts={"train": few.texts}, labels={"train": few.labels.tolist()})
    trainer.run_trial(job, settings, 0, ["train"])


def _timed(trial: Callable[..., float], *arguments: object) -> tuple[float, float]:
    start = time.perf_counter()
    score = trial(*arguments)
    return time.perf_counter() - start, score
