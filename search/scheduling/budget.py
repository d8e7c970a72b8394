"""A run's limits in time and in GPU-hours, and the share of them that is kept for the final seeds."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from statistics import fmean

from search.planning.cells import Cell, reruns
from search.planning.design import Design
from search.planning.trials import Trial
from search.planning.work import core_seconds, work_of

_MARGIN = 1.3
_LEAST_RESERVE = 0.25
_GROUP_SHARE = 0.1
"""Of the time that is left, the most that one group may take, or commit the other cells to."""
_PATIENCE = 0.15
"""Of the time, the most that may pass while tuning fits only with workers that are not there."""


class Budget:
    def __init__(self, design: Design, gpus_per_trial: float = 0.0, started: float = 0.0) -> None:
        """`started` is when the run began, on the monotonic clock."""
        search = design.study.search
        self._design = design
        self._gpus = gpus_per_trial
        self._started = started
        self._seconds = search.time or math.inf
        self._gpu_seconds = 3600 * search.gpu_hours if search.gpu_hours and gpus_per_trial else math.inf
        self._paces: dict[int, list[float]] = defaultdict(list)
        """For each cell, the seconds that its trials took, over those estimated."""
        self._counted_to = started
        self._workers = 1
        self._most_workers = 0
        self._hoped_for = 1
        self._boot_ends = math.inf
        self._patience = _PATIENCE * self._seconds
        self._is_hoping = False
        self.is_limited = min(self._seconds, self._gpu_seconds) < math.inf
        self.most_work = math.inf
        """The most that a group may hold, in seconds of a typical core."""
        self.turns_ahead = 0.0 if self.is_limited else math.inf
        """How many tuning numbers or final seeds a cell may get ahead of others. Under `decide`, repeats."""

    def spend(self, workers: int, asked_for: int = 0) -> None:
        """Count the time since the last call, during which this many workers held their GPUs.

        Lost workers are hoped to come back. More than there ever were are hoped for only while the cluster
        may still be booting: one that cannot grow is asked for more all the same.
        """
        now = time.monotonic()
        if workers and not self._most_workers:
            self._boot_ends = now + _PATIENCE * self._seconds
        self._most_workers = max(self._most_workers, workers)
        self._hoped_for = max(self._most_workers, asked_for if now < self._boot_ends else 0, 1)
        self._patience -= (now - self._counted_to) * self._is_hoping
        self._gpu_seconds -= (now - self._counted_to) * workers * self._gpus
        self._counted_to, self._workers = now, max(workers, 1)

    def observe(self, cell: int, trial: Trial, seconds: float) -> None:
        if self.is_limited:
            self._paces[cell].append(seconds / core_seconds(work_of(trial)))

    @property
    def seconds_left(self) -> float:
        return self._seconds_left_with(self._workers)

    def bound_groups(self) -> None:
        """Large groups would overrun the deadline, and leave some cells far behind the others."""
        if paces := self._mean_paces():
            design, seconds = self._design, _GROUP_SHARE * self.seconds_left
            one_turn = sum(
                each * self._trials_in_a_turn(cell)
                for cell, each in zip(design.cells, self._trial_seconds(paces), strict=True)
            )
            self.turns_ahead = seconds * self._workers // one_turn
            self.most_work = seconds / fmean(paces.values())
        elif not self._gpus:
            self.most_work = _GROUP_SHARE * self.seconds_left

    def tuning_must_end(self, remaining: Mapping[tuple[int, str], int]) -> bool:
        """`remaining` counts the trials still to end, by cell and stage."""
        left = self.seconds_left
        if left < _LEAST_RESERVE * (left + time.monotonic() - self._started):
            return True
        if not (paces := self._mean_paces()):
            return False
        seconds = self._trial_seconds(paces)
        needed = sum(
            count * seconds[position] for (position, stage), count in remaining.items() if stage == "final"
        )
        # Every cell may have to catch up with the one that is furthest ahead, to leave the budgets equal.
        needed *= 1 + 1 / len(self._design.study.seeds)
        needed += self._design.repeats * sum(
            reruns(self._design.study, cell.budget) * seconds[position]
            for position, cell in enumerate(self._design.cells)
            if remaining.get((position, "tune"))
        )
        fits = self._fits(needed, self._workers)
        self._is_hoping = not fits and self._patience > 0 and self._fits(needed, self._hoped_for)
        return not (fits or self._is_hoping)

    def _seconds_left_with(self, workers: int) -> float:
        by_gpus = self._gpu_seconds / (workers * self._gpus) if self._gpus else math.inf
        return min(self._started + self._seconds - time.monotonic(), by_gpus)

    def _fits(self, seconds: float, workers: int) -> bool:
        ahead = _GROUP_SHARE if self.turns_ahead else 0.0
        return self._seconds_left_with(workers) * (1 - ahead) >= _MARGIN * seconds / workers

    def _trials_in_a_turn(self, cell: Cell) -> int:
        design = self._design
        if design.decide:
            return design.tuning_trials(cell) + len(design.study.seeds)
        return design.repeats * design.study.search.seeds

    def _mean_paces(self) -> dict[int, float]:
        return {cell: fmean(paces) for cell, paces in self._paces.items()}

    def _trial_seconds(self, paces: dict[int, float]) -> list[float]:
        """What a final trial of each cell should take."""
        cells, usual = self._design.cells, fmean(paces.values())
        return [
            seconds * paces.get(position if cell.tuned_by is None else cell.tuned_by, usual)
            for position, (cell, seconds) in enumerate(zip(cells, self._typical_seconds, strict=True))
        ]

    @cached_property
    def _typical_seconds(self) -> list[float]:
        design = self._design
        finals = (design.first_final(cell, cell.probes[-1]) for cell in design.cells)
        return [core_seconds(work_of(final)) for final in finals]
