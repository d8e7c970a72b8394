"""Optuna, asked and told in a fixed order, so that a search can be replayed from its records."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import optuna
from optuna import samplers
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

import models
from search.hashing import stream
from search.planning.cells import spell
from search.planning.points import Point, Space
from search.study import Dimension
from search.study.spec import SearchSpec

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

_MOST_REMEMBERED = 300
"""An ask costs TPE time in step with its history, and GP far more. Past this many trials, all are forgotten
but the best and the latest."""
_BEST, _LATEST = 25, 175


def distribution(dimension: Dimension) -> BaseDistribution:
    """Choices are given by their spelling, since Optuna takes no lists."""
    if dimension.choices is not None:
        return CategoricalDistribution([as_choice(choice) for choice in dimension.choices])
    assert dimension.low is not None and dimension.high is not None
    high = dimension.high if dimension.step is None else dimension.values()[-1]
    if dimension.is_integer:
        return IntDistribution(int(dimension.low), int(high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, high, dimension.log, dimension.step)


def as_choice(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else spell(value)


def _at_share(dimension: Dimension, share: float) -> Any:
    """The value that lies this share of the way through the dimension, as Optuna spells it."""
    if dimension.size is not None and not dimension.log:
        return as_choice(dimension.values()[int(share * dimension.size)])
    assert dimension.low is not None and dimension.high is not None
    low, high = dimension.low, dimension.high
    value = low * (high / low) ** share if dimension.log else low + share * (high - low)
    return round(value) if dimension.is_integer else value


def directions(metrics: Sequence[str]) -> list[Literal["minimize", "maximize"]]:
    return ["maximize" if models.METRICS[metric].maximize else "minimize" for metric in metrics]


def _sampler(search: SearchSpec, seed: int, lasting_seed: int) -> samplers.BaseSampler:
    """Nothing here depends on the budget, so that a larger one carries on along the same path."""
    startup = max(search.generation, 4)
    fallback = samplers.RandomSampler(seed)
    makers = {
        "random": lambda: fallback,
        "tpe": lambda: samplers.TPESampler(seed=seed, n_startup_trials=startup),
        "gp": lambda: samplers.GPSampler(seed=seed, n_startup_trials=startup),
        "nsga2": lambda: samplers.NSGAIISampler(seed=seed, population_size=2 * startup),
        "cmaes": lambda: samplers.CmaEsSampler(
            seed=seed, popsize=startup, independent_sampler=fallback, warn_independent_sampling=False
        ),
        # One scrambled sequence runs through all generations.
        "qmc": lambda: samplers.QMCSampler(
            seed=lasting_seed, scramble=True, independent_sampler=fallback, warn_independent_sampling=False
        ),
    }
    return makers[search.sampler]()


class Sampler:
    """One Optuna study. Only NSGA-II weighs several metrics: for the others, adding one changes nothing."""

    def __init__(self, space: Space, search: SearchSpec, metrics: Sequence[str], seed: int) -> None:
        self._space = space
        self._search = search
        self._seed = seed
        self._asked = 0
        self._objectives = len(metrics) if search.sampler == "nsga2" else 1
        self._study = optuna.create_study(
            directions=directions(metrics[: self._objectives]), sampler=samplers.RandomSampler()
        )

    def open_with(self, seed: int) -> None:
        """Make the first generation a Latin hypercube, if the sampler would begin by guessing at random."""
        if self._search.sampler in ("tpe", "gp"):
            count, columns = self._search.generation, {}
            for name, dimension in self._space.dimensions.items():
                generator = np.random.default_rng(stream(seed, name))
                shares = (generator.permutation(count) + generator.random(count)) / count
                columns[name] = [_at_share(dimension, float(share)) for share in shares]
            for values in zip(*columns.values(), strict=True):
                self._study.enqueue_trial(dict(zip(columns, values, strict=True)))

    def start_generation(self, generation: int) -> None:
        if self._search.sampler in ("tpe", "gp", "random"):
            self._forget()
        self._study.sampler = _sampler(
            self._search, stream(self._seed, generation) % 2**32, self._seed % 2**32
        )

    def _forget(self) -> None:
        trials = self._study.get_trials(deepcopy=False)
        if len(trials) <= _MOST_REMEMBERED:
            return
        sign = -1 if self._study.direction == optuna.study.StudyDirection.MAXIMIZE else 1
        earlier = (trial for trial in trials[:-_LATEST] if trial.state == TrialState.COMPLETE)
        best = sorted(earlier, key=lambda trial: sign * trial.values[0])[:_BEST]
        self._study = optuna.create_study(direction=self._study.direction, sampler=self._study.sampler)
        self._study.add_trials([*best, *trials[-_LATEST:]])

    def ask(self, at_random: bool = False) -> tuple[optuna.Trial, Point]:
        """`at_random` gets past a sampler that keeps proposing points which were already tried."""
        sampler = self._study.sampler
        if at_random:
            self._study.sampler = samplers.RandomSampler(stream(self._seed, "random", self._asked) % 2**32)
        self._asked += 1
        trial = self._study.ask()
        point = self._space.draw(lambda name, dimension: _suggest(trial, name, dimension))
        self._study.sampler = sampler
        return trial, point

    def tell(self, trial: optuna.Trial, status: str, scores: Sequence[float] = (), epochs: int = 0) -> None:
        if status == "ok":
            self._study.tell(trial, list(scores[: self._objectives]))
        elif status == "pruned":
            trial.report(scores[0], epochs)
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, state=TrialState.FAIL)


def _suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    shape = distribution(dimension)
    if isinstance(shape, CategoricalDistribution):
        return dimension.values()[shape.choices.index(trial.suggest_categorical(name, shape.choices))]
    if isinstance(shape, IntDistribution):
        return trial.suggest_int(name, shape.low, shape.high, step=shape.step, log=shape.log)
    assert isinstance(shape, FloatDistribution)
    value = trial.suggest_float(name, shape.low, shape.high, step=shape.step, log=shape.log)
    # Six digits: a trial's id must not hang on the last bit of another processor's exp().
    return min(max(float(f"{value:.6g}"), shape.low), shape.high)
