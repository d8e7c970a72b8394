"""Optuna, asked and told in a fixed order, so that a search can be replayed from its records."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import optuna
from optuna import samplers
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from models.errors import ModelError
from models.metrics.declared import metric_of
from search.errors import StudyError
from search.hashing import stream
from search.planning.cells import Point, Space, spell
from search.study import Dimension
from search.study.spec import SearchSpec
from search.vocabulary import EndedTrial

_MOST_REMEMBERED = 300
"""An ask costs TPE time in step with its history, and GP far more. Past this many trials, all are forgotten
but the best and the latest."""
_BEST, _LATEST = 25, 175
_ALONG_ONE_DIMENSION = 8
"""Up to so many evenly spaced points find a better value than TPE's do."""
_OWN_TRIES, _ALL_TRIES = 4, 200
"""How often the sampler may propose a point that was tried, and then how often chance may."""


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Its logging and warnings belong to the whole process, so they are given back as they were."""
    logger = logging.getLogger("optuna")
    # Changing its level would clear the cache of every logger in the process, at each point.
    before, logger.handlers, logger.propagate = (
        (logger.handlers, logger.propagate),
        [logging.NullHandler()],
        False,
    )
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        logger.handlers, logger.propagate = before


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
    return ["maximize" if metric_of(metric).maximize else "minimize" for metric in metrics]


def _startup(search: SearchSpec) -> int:
    return max(search.generation, 4)


def _sampler(search: SearchSpec, seed: int, lasting_seed: int) -> samplers.BaseSampler:
    """Nothing here depends on the budget, so that a larger one carries on along the same path."""
    startup = _startup(search)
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

    @quiet_optuna()
    def __init__(
        self, space: Space, search: SearchSpec, metrics: Sequence[str], seed: int, opening: int
    ) -> None:
        """`opening` is the seed of the first generation."""
        self._space = space
        self._search = search
        self._seed = seed
        self._asked = 0
        self._tried: set[str] = set()
        self._number = 0
        self._generation: list[tuple[optuna.Trial, Point | None]] = []
        """Optuna's open trials, each with the point that was tried in place of its own, if one was."""
        self._study = optuna.create_study(
            directions=directions(search.objectives(metrics)),
            sampler=samplers.RandomSampler(),
        )
        self._open_with(opening)

    @quiet_optuna()
    def propose(self, points: Sequence[Point], results: Sequence[EndedTrial]) -> Point | None:
        """The next point, given all before it and the results of the earlier generations.

        Points that came from the output are first asked for again, to bring Optuna to where it was then.
        """
        while self._number < len(points):
            self._next(results, tried=points[self._number])
        return self._next(results, tried=None)

    def _next(self, results: Sequence[EndedTrial], tried: Point | None) -> Point | None:
        size = self._search.generation
        if self._number % size == 0:
            for (trial, instead), result in zip(
                self._generation, results[self._number - size :], strict=False
            ):
                self._tell(trial, instead, result)
            self._generation = []
            self._start_generation(self._number // size)
        self._number += 1
        for attempt in range(_ALL_TRIES):
            trial, point = self._ask(at_random=attempt >= _OWN_TRIES)
            key = self._key(point)
            is_new = key is not None and key not in self._tried
            if is_new or (tried is not None and attempt == _ALL_TRIES - 1):
                taken = key if tried is None else self._key(tried)
                self._tried.add(str(taken))
                self._generation.append((trial, None if taken == key else tried))
                return point
            self._study.tell(trial, state=TrialState.FAIL)
        return None

    def _key(self, point: Point) -> str | None:
        try:
            return self._space.setup(point).key
        except (ModelError, StudyError):
            return None  # Planning checked the corners of the space; some point between them makes no sense.

    def _open_with(self, seed: int) -> None:
        """Evenly spaced points, if the sampler would begin by guessing at random: a Latin hypercube with
        one shift for each dimension. A lone dimension then gets the points between those too."""
        if self._search.sampler not in ("tpe", "gp"):
            return
        count, columns = _startup(self._search), {}
        halves = (0, 0.5) if len(self._space.dimensions) == 1 and count < _ALONG_ONE_DIMENSION else (0,)
        for name, dimension in self._space.dimensions.items():
            generator = np.random.default_rng(stream(seed, name))
            shift = generator.random()
            steps = np.concatenate([generator.permutation(count) + (shift + half) % 1 for half in halves])
            columns[name] = [_at_share(dimension, step / count) for step in steps.tolist()]
        for values in zip(*columns.values(), strict=True):
            self._study.enqueue_trial(dict(zip(columns, values, strict=True)))

    def _start_generation(self, generation: int) -> None:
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

    def _ask(self, at_random: bool) -> tuple[optuna.Trial, Point]:
        """`at_random` gets past a sampler that keeps proposing points which were already tried."""
        sampler = self._study.sampler
        if at_random:
            self._study.sampler = samplers.RandomSampler(stream(self._seed, "random", self._asked) % 2**32)
        self._asked += 1
        trial = self._study.ask()
        point = self._space.draw(lambda name, dimension: _suggest(trial, name, dimension))
        self._study.sampler = sampler
        return trial, point

    def _tell(self, trial: optuna.Trial, instead: Point | None, result: EndedTrial) -> None:
        state, values = self._as_told(result)
        partway = {result.epochs: result.scores[0]} if state == TrialState.PRUNED and result.scores else {}
        if instead is None:
            for epochs, score in partway.items():
                trial.report(score, epochs)
            self._study.tell(trial, values, state)
            return
        # This version of Optuna proposes another point than the one that was tried.
        own = self._study.tell(trial, state=TrialState.FAIL)
        self._study.add_trial(
            optuna.trial.create_trial(
                state=state,
                values=values,
                params={name: as_choice(value) for name, value in instead.items()},
                distributions={name: distribution(self._space.dimensions[name]) for name in instead},
                intermediate_values=partway,
                system_attrs=own.system_attrs,  # They say which generation of CMA-ES or NSGA-II it is of.
            )
        )

    def _as_told(self, result: EndedTrial) -> tuple[TrialState, list[float] | None]:
        """Samplers ignore failed trials, and some pruned ones, and would keep proposing such points."""
        if result.status != "ok" and self._search.sampler not in ("cmaes", "gp", "nsga2"):
            return TrialState.PRUNED, None  # TPE ranks one that has no score last.
        if result.status != "failed":
            return TrialState.COMPLETE, list(result.scores)
        scores = [each.values for each in self._study.get_trials(False, [TrialState.COMPLETE])]
        if not scores:
            return TrialState.FAIL, None
        worst = (
            min if way == optuna.study.StudyDirection.MAXIMIZE else max for way in self._study.directions
        )
        return TrialState.COMPLETE, [
            of(own) for of, own in zip(worst, zip(*scores, strict=True), strict=True)
        ]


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
