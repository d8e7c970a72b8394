"""A run's limits in time and in GPU-hours, and the share of them that is kept for the final seeds."""

import math
import time
from collections import defaultdict
from statistics import fmean

from search.planning.estimate import TYPICAL_CORE
from search.planning.schedule import Schedule
from search.planning.trials import Trial

_MARGIN = 1.3
_LEAST_RESERVE = 0.25


class Budget:
    def __init__(self, schedule: Schedule, gpus_per_trial: float, started: float) -> None:
        search = schedule.design.study.search
        self._schedule = schedule
        self._gpus = gpus_per_trial
        self._started = started
        self._seconds = search.time or math.inf
        self._gpu_seconds = 3600 * search.gpu_hours if search.gpu_hours and gpus_per_trial else math.inf
        self._paces: dict[int, list[float]] = defaultdict(list)
        """For each cell, the seconds that its trials took, over those estimated."""
        self._counted_to = started
        self._workers = 1
        self.is_limited = min(self._seconds, self._gpu_seconds) < math.inf

    def spend(self, workers: int) -> None:
        """Count the time since the last call, during which this many workers held their GPUs."""
        now = time.monotonic()
        self._gpu_seconds -= (now - self._counted_to) * workers * self._gpus
        self._counted_to, self._workers = now, max(workers, 1)

    def observe(self, cell: int, trial: Trial, seconds: float) -> None:
        if self.is_limited:
            self._paces[cell].append(seconds / TYPICAL_CORE.trial_seconds(trial))

    @property
    def seconds_left(self) -> float:
        by_gpus = self._gpu_seconds / (self._workers * self._gpus) if self._gpus else math.inf
        return min(self._started + self._seconds - time.monotonic(), by_gpus)

    def tuning_must_end(self) -> bool:
        left, design = self.seconds_left, self._schedule.design
        if left < _LEAST_RESERVE * (left + time.monotonic() - self._started):
            return True
        needed, usual = 0.0, [fmean(paces) for paces in self._paces.values() if paces]
        for (position, stage), count in self._schedule.remaining().items():
            cell = design.cells[position]
            paces = self._paces[position if cell.tuned_by is None else cell.tuned_by] or usual
            if stage == "final" and paces:
                final = design.trial(cell, cell.probes[-1], "final", 0, design.study.seeds[0])
                needed += count * fmean(paces) * TYPICAL_CORE.trial_seconds(final)
        # One more trial of each cell may have to run, to leave the budgets equal.
        needed *= 1 + 1 / len(design.study.seeds)
        return left < _MARGIN * needed / self._workers
