"""Runs trials: together where they can be fused, and in smaller parts where that fails."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import torch

from models.errors import DivergedError
from models.metrics.own import OwnMetric
from models.runtime import (
    fast_arithmetic,
    free_memory,
    is_out_of_memory,
    one_numpy_thread,
    own_randomness,
)
from models.settings.config import Config
from models.settings.shape import shape_of
from models.settings.whole import AnyConfig
from models.train.trial import run_together
from models.train.whole import run_whole
from models.types import OUT_OF_MEMORY, Hooks, Outcome, Task, TrialSpec

_NO_HOOKS = Hooks()

Result = Outcome | Exception


def run_trial(
    config: AnyConfig,
    task: Task,
    *,
    seed: int,
    device: str = "cpu",
    hooks: Hooks = _NO_HOOKS,
    metrics: Sequence[str | OwnMetric] = (),
) -> Outcome:
    """On a CPU the outcome depends on the arguments and the thread count alone.

    Raises DivergedError if a loss or a score is not finite. A pruned trial is not tested.
    """
    results = run_trials([TrialSpec(config, task, seed, hooks, metrics)], device=device)
    if isinstance(results[0], Outcome):
        return results[0]
    # Not through a name, which would tie the error and the trial's memory into a cycle.
    raise results.pop()  # type: ignore[misc]


def run_trials(trials: Sequence[TrialSpec], *, device: str = "cpu") -> list[Result]:
    """Each trial's outcome, or the error that ended it. Trials of one shape train as one batched model.

    Up to rounding, a trial gives what `run_trial` gives it, whatever becomes of the others.
    """
    where = torch.device(device)
    heads = [trial for trial in trials if isinstance(trial.config, Config)]
    with torch.enable_grad():
        with fast_arithmetic(), one_numpy_thread(), own_randomness(where):
            results = iter(_in_parts(heads, where, lambda place: _shape(heads[place]) or place))
        return [next(results) if isinstance(t.config, Config) else _whole(t, where) for t in trials]


def _whole(trial: TrialSpec, device: torch.device) -> Result:
    try:
        return run_whole(trial, device)
    # A user's model may raise anything.
    except Exception as error:
        return error


def _shape(trial: TrialSpec) -> Hashable:
    task = trial.task
    counts = {name: len(rows.labels) for name, rows in task.parts.items()}
    return shape_of(trial.config, len(task.labels.names), counts)


def _in_parts(
    trials: Sequence[TrialSpec], device: torch.device, part_of: Callable[[int], Hashable]
) -> list[Result]:
    parts: dict[Hashable, list[int]] = {}
    for place in range(len(trials)):
        parts.setdefault(part_of(place), []).append(place)
    results: dict[int, Result] = {}
    for places in parts.values():
        some = [trials[place] for place in places]
        results |= zip(places, _fused(some, device) if some[1:] else [_alone(some[0], device)], strict=True)
    return [results[place] for place in range(len(trials))]


def _fused(trials: Sequence[TrialSpec], device: torch.device) -> list[Result]:
    """A trial's draws depend on its seed alone, so one that is begun again gives the same."""
    try:
        return list(run_together(trials, device))
    # A user's head may raise anything. If the fault is not the company's, it comes again alone.
    except Exception as error:
        reason = OUT_OF_MEMORY if is_out_of_memory(error) else _first_sentence(error)
    if reason == OUT_OF_MEMORY:
        free_memory(device)
        results = _in_parts(trials, device, lambda place: 2 * place < len(trials))
    else:
        # A head that needs its own settings as plain numbers can still be fused with its other seeds.
        own = [repr([t.config.values.get(s.name) for s in t.config.method.settings]) for t in trials]
        results = _in_parts(trials, device, own.__getitem__ if len(set(own)) > 1 else lambda place: place)
    if reason != OUT_OF_MEMORY and not all(isinstance(result, Outcome | DivergedError) for result in results):
        return results  # One trial's own fault says nothing about fusing the others.
    return [
        replace(result, split_because=result.split_because or reason)
        if isinstance(result, Outcome)
        else result
        for result in results
    ]


def _alone(trial: TrialSpec, device: torch.device) -> Result:
    """Steps and scoring shrink by themselves. If memory runs out elsewhere, it starts again with less."""
    assert isinstance(trial.config, Config)
    values, contrasts = trial.config.values, trial.config.situation.contrasts
    rows = values.get("micro_batch_size") or values.get("batch_size", 2)
    while True:
        try:
            return run_together([trial], device)[0]
        except Exception as error:
            if not is_out_of_memory(error) or rows == 0 or contrasts:
                return error
        free_memory(device)
        rows //= 2
        trial = replace(
            trial, config=replace(trial.config, values={**values, "micro_batch_size": max(rows, 1)})
        )


def _first_sentence(error: Exception) -> str:
    text = " ".join(str(error).split()).partition(". ")[0][:300]
    return text if isinstance(error, NotImplementedError) else f"{type(error).__name__}: {text}"
