"""What is left of a study, and about how long it takes once trials are fused and share GPUs."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

import models
from search.features.requests import FeatureRequests
from search.placement.allocation import Allocation, Request
from search.placement.gpu_memory import GpuMemory
from search.planning.cells import Cell
from search.planning.demand import Demand, demand_of
from search.planning.trials import Trial
from search.planning.work import (
    GPU_FLOPS,
    RAY_SECONDS,
    TYPICAL_CORE,
    core_seconds,
    encoding_flops,
    gpu_seconds,
)
from search.scheduling.schedule import Schedule
from search.vocabulary import Place

_SEEDS_LOOKED_AT = 50
"""Texts that only later seeds use are left out of the estimate."""
_DRIVER_SECONDS = 0.005
"""What the driver spends on proposing and recording a trial. More workers do not shorten it."""

_EFFICIENCY = 0.7
"""The share of the matrix-product rate that trials reach."""


@dataclass(frozen=True)
class _Alike:
    """Some trials that are taken to be alike."""

    stage: str
    demand: Demand
    count: float
    at_once: float
    """How many of them are pending at one time, and so could be in one group."""


class Workload:
    def __init__(self, schedule: Schedule, fuse: int | None, at_most: bool = False) -> None:
        """`at_most` counts every round that `decide` may ask for, and not only those that it has."""
        self._design = schedule.design
        self._fuse = fuse
        self._repeats = max(schedule.rounds.at_most() if at_most else schedule.rounds.wanted)
        self._repeats_at_once = max(map(self._design.first_round, self._design.cells))
        self._left = [
            (self._design.cells[position], stage, count)
            for (position, stage), count in (+schedule.remaining(at_most)).items()
        ]
        self.trials = sum(count for _, _, count in self._left)
        self._pending: Counter[str] = Counter()
        """How many trials of each stage are pending at one time."""
        for cell, stage, count in self._left:
            self._pending[stage] += self._at_once(cell, stage, count)

    @cached_property
    def missing(self) -> list[tuple[models.FeatureRecipe, list[str]]]:
        """The texts that are not in the feature cache, for each recipe."""
        requests = FeatureRequests()
        for cell, stage, _ in self._left:
            for trial in self._typical_trials(cell, stage, _SEEDS_LOOKED_AT):
                requests.request(trial)
        return requests.missing()

    def busy_workers(self, workers: int) -> float:
        """How many of these there are trials for, on average."""
        turns = sum(count / max(min(workers, self._pending[stage]), 1) for _, stage, count in self._left)
        return self.trials / turns if turns else 1.0

    def seconds_on_cpus(self, allocation: Allocation, core: float) -> float:
        """A head has one thread, and an encoder has all its worker's."""
        encoding = self._encoding_flops / (core * allocation.cpus * max(allocation.workers, 1))
        return encoding + self._training_seconds(allocation, core)

    def seconds_of_gpus(self, allocation: Allocation, memory: GpuMemory, place: Place) -> float:
        """Summed over the GPUs."""
        seconds = self._encoding_flops / GPU_FLOPS
        sizes = self._group_sizes(allocation.devices(allocation.workers), gpu=True)
        for each, largest in zip(self._alike, sizes, strict=True):
            demand = each.demand
            size = min(largest, demand.memory.trials_in(memory.share(place), allocation.host_room))
            held = 0.0 if demand.is_head else memory.held_for(place, demand.memory.of(int(size)))
            sharing = min(1 / memory.fraction(place, held), math.ceil(self._pending[each.stage] / size))
            seconds += each.count * gpu_seconds(demand.work, size, sharing)
        return seconds

    def is_quicker_without_ray(self, request: Request, allocation: Allocation) -> bool:
        """Whether this machine's workers would save less time than Ray takes to start.

        That is asked only of built-in heads with no time limit, which need no process that can be replaced.
        """
        configs = [setup.config for setup in self._design.setups]
        if request.workers is not None or allocation.gpus or self._design.study.search.timeout:
            return False
        if any(config.source or not config.is_light for config in configs):
            return False
        alone = Allocation(1, 1, 1, 0)
        saved = self._training_seconds(alone, TYPICAL_CORE) - self._training_seconds(allocation, TYPICAL_CORE)
        # The cache is looked at last, since that reads every text.
        return saved < RAY_SECONDS and saved + self._encoding_flops / TYPICAL_CORE < RAY_SECONDS

    def _training_seconds(self, allocation: Allocation, core: float) -> float:
        seconds = 0.0
        for each, size in zip(self._alike, self._group_sizes(allocation.workers, gpu=False), strict=True):
            cores = min(allocation.cpus, 1) if each.demand.is_head else allocation.cpus
            seconds += each.count * core_seconds(each.demand.work, size, core * cores)
        return self.trials * _DRIVER_SECONDS + seconds / self.busy_workers(allocation.workers)

    @cached_property
    def _encoding_flops(self) -> float:
        return sum(encoding_flops(*pair) for pair in self.missing)

    @cached_property
    def _alike(self) -> list[_Alike]:
        return [
            _Alike(
                stage,
                demand_of(trial),
                count / len(cell.probes),
                self._at_once(cell, stage, count) / len(cell.probes),
            )
            for cell, stage, count in self._left
            for trial in self._typical_trials(cell, stage, draws=1)
        ]

    def _group_sizes(self, devices: int, gpu: bool) -> Sequence[float]:
        of_shape: dict[Hashable, float] = defaultdict(float)
        for each in self._alike:
            of_shape[each.stage, each.demand.shape] += each.at_once
        return [
            max(
                min(
                    each.demand.group_size(self._fuse, gpu),
                    of_shape[each.stage, each.demand.shape],
                    self._pending[each.stage] / max(devices, 1),
                ),
                1,
            )
            for each in self._alike
        ]

    def _at_once(self, cell: Cell, stage: str, count: int) -> int:
        """How many of a cell's trials are pending at one time. Optuna proposes a generation and waits."""
        search = self._design.study.search
        if stage == "final":
            return min(count, len(self._design.study.seeds) * self._repeats_at_once)
        return min(
            count, (cell.budget if cell.grid else search.generation) * search.seeds * self._repeats_at_once
        )

    def _typical_trials(self, cell: Cell, stage: str, draws: int) -> list[Trial]:
        """The corners of the cell's space, for its first seeds."""
        design, study = self._design, self._design.study
        further = study.search.finalists.seeds if study.search.finalists else 0
        seeds = range(study.search.seeds + further) if stage == "tune" else study.seeds
        pairs = [(repeat, seed) for repeat in range(self._repeats) for seed in seeds[:draws]]
        return [
            design.trial(cell, setup, "tune" if stage == "tune" else "final", *pair)
            for pair in pairs[:draws]
            for setup in cell.probes
        ]


def measure_core() -> float:
    """One core's arithmetic in a second, from a tenth of a second of matrix products."""
    matrix = np.ones((768, 768), np.float32)
    times = []
    with threadpool_limits(1):
        for _ in range(6):
            start = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - start)
    return _EFFICIENCY * 2 * 768**3 / min(times)
