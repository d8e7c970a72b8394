"""The tuning of one cell in one repeat: a generation of candidates at a time, then a winner."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from models.errors import ModelError
from search.errors import StudyError
from search.hashing import stream
from search.planning.design import Design
from search.planning.points import Point
from search.planning.trials import Setup, Trial
from search.tuning.standing import Ended, merit

if TYPE_CHECKING:
    from search.tuning.sampling import Sampler

_OWN_TRIES = 4
_ALL_TRIES = 200


@dataclass(frozen=True)
class Candidate:
    """A point of the space, with a trial for each tuning seed."""

    number: int
    point: Point
    trials: Sequence[Trial]
    asked: Any = None
    """Optuna's own trial."""


class Tuning:
    def __init__(self, design: Design, position: int, repeat: int) -> None:
        self.position = position
        self.repeat = repeat
        self.cell = design.cells[position]
        self.budget = self.cell.budget
        self.generation: list[Candidate] = []
        """The candidates that are being tried."""
        self.winner: Candidate | None = None
        self.trial_ids: list[list[str]] = []
        """Of every candidate so far, by seed."""
        self._design = design
        self._search = design.study.search
        self._seed = stream("sampler", self.cell.key, repeat, self._search.seed)
        self._best = float("-inf")
        self._tried: set[str] = set()
        self._sampler: Sampler | None = None
        self._grid = list(self.cell.grid or ())
        # A budget that covers part of a grid gets a fair part of it, not its first corner.
        random.Random(self._seed).shuffle(self._grid)

    def propose(self) -> None:
        """Fill `generation` with the next candidates. It stays empty when the tuning is over."""
        start = len(self.trial_ids)
        size = self.budget if self._grid else self._search.generation
        for number in range(start, min(start + size, self.budget)):
            found = self._next_point(number)
            if found is None:
                self.budget = number
                break
            point, setup, asked = found
            seeds = range(self._search.seeds)
            trials = [self._design.trial(self.cell, setup, "tune", self.repeat, seed) for seed in seeds]
            self.generation.append(Candidate(number, point, trials, asked))
            self.trial_ids.append([trial.id for trial in trials])
        if not self.generation:
            self._sampler, self._tried = None, set()

    def conclude(self, ended: Mapping[str, Ended]) -> None:
        """Tell Optuna the generation's results, in the order in which it proposed them."""
        metric = self._design.study.metrics[0]
        for candidate in self.generation:
            results = [ended[trial.id] for trial in candidate.trials]
            statuses = {result.status for result in results}
            status = next(each for each in ("failed", "pruned", "ok") if each in statuses)
            by_metric = () if status == "failed" else zip(*(result.scores for result in results), strict=True)
            scores = [fmean(values) for values in by_metric]
            if self._sampler is not None:
                self._sampler.tell(candidate.asked, status, scores, min(result.epochs for result in results))
            if status == "ok" and merit(metric, scores[0]) > self._best:
                self.winner, self._best = candidate, merit(metric, scores[0])
        self.generation = []

    def cut(self, budget: int) -> None:
        """Try no candidate beyond this many, though those already concluded still count."""
        self.budget = max(min(self.budget, budget), len(self.trial_ids) - len(self.generation))
        self.generation = [candidate for candidate in self.generation if candidate.number < self.budget]
        del self.trial_ids[self.budget :]

    def _next_point(self, number: int) -> tuple[Point, Setup, Any] | None:
        """A point that has not been tried, or None when there seems to be none left."""
        space = self.cell.space
        if self._grid:
            return self._grid[number], space.setup(self._grid[number]), None
        if self._sampler is None:
            from search.tuning.sampling import Sampler  # Optuna takes a while to import.

            self._sampler = Sampler(space, self._search, self._design.study.metrics, self._seed)
            # All cells open on the same points, so that luck in the first draw does not set them apart.
            self._sampler.open_with(stream("opening", self.repeat, self._search.seed))
        if not self.generation:
            self._sampler.start_generation(number // self._search.generation)
        for attempt in range(_ALL_TRIES):
            asked, point = self._sampler.ask(at_random=attempt >= _OWN_TRIES)
            try:
                setup = space.setup(point)
            except (ModelError, StudyError):
                # Planning checked the corners of the space; some point between them makes no sense.
                self._sampler.tell(asked, "failed")
                continue
            if setup.key not in self._tried:
                self._tried.add(setup.key)
                return point, setup, asked
            self._sampler.tell(asked, "failed")
        return None
