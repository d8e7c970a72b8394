"""Runs trials: together where they can be fused, and in smaller groups where that fails."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch

from models.errors import DivergedError
from models.metrics.own import OwnMetric
from models.runtime import fast_arithmetic, free_memory, is_out_of_memory, one_numpy_thread, own_randomness
from models.settings.config import Config
from models.settings.shape import shape_of
from models.settings.whole import AnyConfig
from models.train.active import acquire
from models.train.fitting import fit
from models.train.function import run_function
from models.train.member import Member
from models.train.scoring import score
from models.train.whole import as_in_a_script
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

    Up to rounding, a trial gives what `run_trial` gives it, whatever becomes of the others. Its draws depend
    on its seed alone, so one that is begun again gives the same.
    """
    where, trials = torch.device(device), list(trials)
    results: dict[int, Result] = {}
    splits: list[tuple[list[int], str]] = []
    waiting = _grouped(range(len(trials)), lambda place: _shape(trials[place]) or place)
    while waiting:
        places = waiting.pop(0)
        some = [trials[place] for place in places]
        try:
            with _surroundings(some[0], where):
                if some[0].config.method.is_function:
                    results[places[0]] = run_function(some[0], where)
                else:
                    results |= zip(places, _tested(fit(acquire(some, where), where)), strict=True)
            continue
        # A user's code may raise anything. If the fault is not the company's, it comes again alone.
        except Exception as error:
            reason = OUT_OF_MEMORY if is_out_of_memory(error) else _first_sentence(error)
            smaller = _with_smaller_batches(some[0]) if reason == OUT_OF_MEMORY else None
            if len(some) == 1 and smaller is None:
                results[places[0]] = error
                continue
        # Outside the handler, whose traceback holds the failed attempt's tensors.
        if reason == OUT_OF_MEMORY:
            free_memory(where)
        if len(some) == 1 and smaller:
            trials[places[0]] = smaller
            waiting.insert(0, places)
        else:
            splits.append((places, reason))
            waiting[:0] = _split(places, trials, reason)
    for places, reason in reversed(splits):
        _note_split([results[place] for place in places], reason)
    return [results.pop(place) for place in range(len(trials))]


@contextmanager
def _surroundings(trial: TrialSpec, device: torch.device) -> Iterator[None]:
    with torch.enable_grad(), own_randomness(device):
        if isinstance(trial.config, Config):
            with fast_arithmetic(), one_numpy_thread():
                yield
        else:
            with as_in_a_script(trial.config, trial.seed, device):
                yield


def _tested(members: Sequence[Member]) -> list[Result]:
    for part in members[0].trial.task.tests:
        score(members, part)
    return [member.error or member.outcome for member in members]


def _shape(trial: TrialSpec) -> Hashable:
    counts = {name: len(rows.labels) for name, rows in trial.task.parts.items()}
    return shape_of(trial.config, len(trial.task.labels.names), counts)


def _grouped(places: Sequence[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for place in places:
        groups.setdefault(key(place), []).append(place)
    return list(groups.values())


def _split(places: list[int], trials: Sequence[TrialSpec], reason: str) -> list[list[int]]:
    if reason == OUT_OF_MEMORY:
        return [places[: -(len(places) // 2)], places[-(len(places) // 2) :]]

    def own_settings(place: int) -> str:
        config = trials[place].config
        return repr([config.values.get(setting.name) for setting in config.method.settings])

    # A head that needs its own settings as plain numbers can still be fused with its other seeds.
    groups = _grouped(places, own_settings)
    return groups if groups[1:] else [[place] for place in places]


def _with_smaller_batches(trial: TrialSpec) -> TrialSpec | None:
    """The same steps, with half as many rows in memory at once. Scoring shrinks by itself."""
    config = trial.config
    rows = config.settings.micro_batch_size or config.settings.batch_size or 2
    if rows == 1 or not isinstance(config, Config) or config.traits.contrasts:
        return None
    return replace(trial, config=replace(config, values={**config.values, "micro_batch_size": -(-rows // 2)}))


def _note_split(results: Sequence[Result], reason: str) -> None:
    """One trial's own fault says nothing about fusing the others."""
    if reason == OUT_OF_MEMORY or all(isinstance(result, Outcome | DivergedError) for result in results):
        for result in results:
            if isinstance(result, Outcome):
                result.split_because = result.split_because or reason


def _first_sentence(error: Exception) -> str:
    if isinstance(error, DivergedError):
        return ""
    text = " ".join(str(error).split()).partition(". ")[0][:300]
    return text if isinstance(error, NotImplementedError) else f"{type(error).__name__}: {text}"
