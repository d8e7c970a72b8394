"""The tuning of one cell in one repeat: a generation of candidates at a time, any finalists, and a winner."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from models.settings.declaration import MAY_BE_PATHS
from search.hashing import digest, stream
from search.planning.cells import Point, reruns
from search.planning.design import Design
from search.planning.trials import Trial
from search.scheduling.rating import MOST_RATED, CountedRows, counts_answers, ratings, undominated
from search.store.records import Points
from search.study.spec import EarlyStopping
from search.vocabulary import EndedTrial, merit

if TYPE_CHECKING:
    from search.scheduling.sampler import Sampler

_MIN_RIVALS = 2


@dataclass(frozen=True)
class Candidate:
    """A point of the space, with a trial for each tuning seed."""

    number: int
    point: Point
    trials: Sequence[Trial]


class _Standing(NamedTuple):
    """The least leads. So a pruned candidate does only if all that ran to their end collapsed."""

    collapsed: float
    """The share of its trials."""
    is_pruned: bool
    loss: float


class Rungs:
    """Early stopping by asynchronous successive halving (ASHA; Li et al., MLSys 2020).

    It holds the best merit so far of each trial of one tuning, at each rung that the trial reached.
    Trials that run together share one, so each is also judged by those that reached a rung just before it.
    """

    def __init__(self, rule: EarlyStopping, curves: Mapping[str, Sequence[float]]) -> None:
        self._rule = rule
        self._reached: dict[int, dict[str, float]] = {}
        rung, longest = rule.grace, max(map(len, curves.values()), default=0)
        while rung <= longest:
            self._reached[rung] = {key: max(each[:rung]) for key, each in curves.items() if len(each) >= rung}
            rung *= rule.factor

    def should_stop(self, trial_id: str, epochs: int, best: float) -> bool:
        """At a rung, a trial needs the 1 - 1/factor quantile of the others' merits in order to go on."""
        rung = self._rule.grace
        while rung < epochs:
            rung *= self._rule.factor
        if rung != epochs:
            return False
        reached = self._reached.setdefault(rung, {})
        others = [merit for key, merit in reached.items() if key != trial_id]
        reached[trial_id] = best
        return len(others) >= _MIN_RIVALS and best < float(np.quantile(others, 1 - 1 / self._rule.factor))


class CellSearch:
    def __init__(self, design: Design, position: int, repeat: int, proposed: Points) -> None:
        self.position = position
        self.repeat = repeat
        self.cell = design.cells[position]
        self.budget = self.cell.budget
        self.generation: list[Candidate] = []
        """The candidates that are being tried."""
        self.winner: Candidate | None = None
        self.ratings: dict[int, float] = {}
        """By number, once the first stage is over: those of the candidates that were in the running."""
        self.trial_ids: list[list[str]] = []
        """Of every candidate so far, by seed."""
        self.is_rerunning = False
        """The first stage is over. `generation` holds the finalists, if any, with their further trials."""
        self._design = design
        self._search = design.study.search
        self._seed = stream("sampler", self.cell.key, repeat, self._search.seed)
        self._objectives = self._search.objectives(design.study.metrics)
        self._leaders: list[tuple[_Standing, Candidate]] = []
        """The best candidates so far, and then the finalists. A tie goes to the earlier."""
        self._proposed = proposed
        self._points: list[Point] = []
        self._results: list[EndedTrial] = []
        """Of each candidate of the earlier generations, over its seeds."""
        search = self._search
        settings = [search.sampler, search.generation, search.seed, search.seeds, self._objectives]
        self._history = digest(self.cell.key, repeat, settings)
        """A hash of all that the sampler knows."""
        self._sampler: Sampler | None = None
        self._grid = list(self.cell.grid or ())
        # A budget that covers part of a grid gets a fair part of it, not its first corner.
        random.Random(self._seed).shuffle(self._grid)

    @property
    def unproposed(self) -> int:
        """The trials that it has yet to ask for."""
        if self.is_rerunning:
            return 0
        first_stage = (self.budget - len(self.trial_ids)) * self._search.seeds
        return first_stage + reruns(self._design.study, self.budget)

    def propose(self) -> None:
        """Fill `generation` with the next candidates. It stays empty when the tuning is over."""
        if self.is_rerunning:
            return
        start = len(self.trial_ids)
        size = self.budget if self._grid else self._search.generation
        for number in range(start, min(start + size, self.budget)):
            point = self._grid[number] if self._grid else self._sampled(number)
            if point is None:
                self.budget = number
                break
            self.trial_ids.append([])
            self._try(number, point, self._search.seeds)
        if not self.generation:
            self._rate()
            self._sampler, self._points, self._results, self.is_rerunning = None, [], [], True
            if self._search.finalists and len(self._leaders) > 1:
                for _, leader in self._leaders:
                    self._try(leader.number, leader.point, self._search.finalists.seeds)

    def _try(self, number: int, point: Point, count: int) -> None:
        """On the next `count` seeds that this candidate has not had. Each draws other rows."""
        setup, done = self.cell.space.setup(point), len(self.trial_ids[number])
        seeds = range(done, done + count)
        trials = [self._design.trial(self.cell, setup, "tune", self.repeat, seed) for seed in seeds]
        self.generation.append(Candidate(number, point, trials))
        self.trial_ids[number] += [trial.id for trial in trials]

    def conclude(self, ended: Mapping[str, EndedTrial]) -> None:
        """Take in the generation's results, in the order in which it was proposed."""
        columns = [self._design.study.validation_scores.index(name) for name in self._objectives]
        # A finalist is judged on all its seeds. If every one of them fails, the first stage's winner stands.
        leaders = [] if self.is_rerunning else self._leaders
        for candidate in self.generation:
            trials = [ended[each] for each in self.trial_ids[candidate.number]]
            result = _over_seeds(trials, columns)
            collapsed, is_pruned = fmean(each.collapsed for each in trials), result.status == "pruned"
            if result.status == "ok" or (is_pruned and not collapsed):
                loss = -merit(self._objectives[0], result.scores[0])
                leaders.append((_Standing(collapsed, is_pruned, loss), candidate))
            if not self.is_rerunning:
                self._results.append(result)
                told = result.status, result.scores, result.epochs if result.status == "pruned" else 0
                self._history = digest(self._history, self._stored(candidate.point), told)
        if leaders:
            leaders.sort(key=lambda leader: leader[0])
            alike = [each for each in leaders if each[0].is_pruned == leaders[0][0].is_pruned]
            self._leaders, self.winner = alike[:MOST_RATED], alike[0][1]
        self.generation = []

    def _rate(self) -> None:
        """Keeps the winner, or the finalists, by their ratings. Scores break ties.

        With several objectives, only those on the Pareto front are rated.
        """
        if not self._leaders:
            return
        standings, candidates = zip(*self._leaders, strict=True)
        nlls, counted = [self._results[each.number].scaled_nll for each in candidates], None
        if self._design.study.has_data and counts_answers(self._objectives[0]) and None not in nlls:
            rows = sum(trial.row_sets["validation"].size for trial in candidates[0].trials)
            counted = CountedRows(rows, np.array(nlls))
        may_win = np.array([each.collapsed == standings[0].collapsed for each in standings])
        if len(self._objectives) > 1:
            gains = np.array(
                [list(map(merit, self._objectives, self._results[each.number].scores)) for each in candidates]
            )
            may_win[may_win] = np.isin(range(may_win.sum()), undominated(gains[may_win]))
        found = ratings(
            self.cell.space.dimensions,
            [each.point for each in candidates],
            merits=np.array([-each.loss for each in standings]),
            may_win=may_win,
            counted=counted,
        )
        rated = zip(candidates, found.tolist(), strict=True)
        self.ratings = {each.number: rating for each, rating in rated if not math.isnan(rating)}
        self._leaders.sort(key=lambda leader: -self.ratings.get(leader[1].number, -math.inf))
        del self._leaders[self._search.finalists.count if self._search.finalists else 1 :]
        self.winner = self._leaders[0][1]

    def cut(self, budget: int) -> None:
        """Try no candidate beyond this many, though those already concluded still count."""
        self.budget = max(min(self.budget, budget), len(self.trial_ids) - len(self.generation))
        self.generation = [candidate for candidate in self.generation if candidate.number < self.budget]
        del self.trial_ids[self.budget :]

    def _sampled(self, number: int) -> Point | None:
        """What the output holds, or else what Optuna proposes. None when no new point seems to be left."""
        key = digest(self._history, number)
        point = self._restored(self._proposed[key]) if self._proposed.get(key) else self._ask()
        if point is not None:
            self._proposed[key] = self._stored(point)
            self._points.append(point)
        return point

    def _stored(self, point: Point) -> Point:
        """Encoders and methods go by their place among the choices, since their paths may change."""
        dimensions = self.cell.space.dimensions
        return point | {
            name: dimensions[name].values().index(point[name]) for name in point.keys() & MAY_BE_PATHS
        }

    def _restored(self, point: Point) -> Point:
        dimensions = self.cell.space.dimensions
        return point | {name: dimensions[name].values()[point[name]] for name in point.keys() & MAY_BE_PATHS}

    def _ask(self) -> Point | None:
        if self._sampler is None:
            from search.scheduling.sampler import Sampler  # Optuna takes a while to import.

            # All cells open on the same points, so that luck in the first draw does not set them apart.
            opening = stream("opening", self.repeat, self._search.seed)
            self._sampler = Sampler(
                self.cell.space, self._search, self._design.study.metrics, self._seed, opening
            )
        return self._sampler.propose(self._points, self._results)


def _over_seeds(results: Sequence[EndedTrial], columns: Sequence[int]) -> EndedTrial:
    statuses = {result.status for result in results}
    status = next(each for each in ("failed", "pruned", "ok") if each in statuses)
    scores = () if status == "failed" else (fmean(each.scores[at] for each in results) for at in columns)
    nlls = [each.scaled_nll for each in results if each.scaled_nll is not None]
    nll = fmean(nlls) if len(nlls) == len(results) else None
    return EndedTrial(status, tuple(scores), epochs=min(each.epochs for each in results), scaled_nll=nll)
