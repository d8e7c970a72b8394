"""Trials that train an encoder, against the best that a user could run instead on the same GPU.

Every side has the same rows, steps, rates and precision, and scores the same rows once. Imports, loading and
a warm-up are not timed. Each trial ends by reading its score, which waits for the device.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from statistics import fmean
from typing import Any

import torch

import models
from benchmarks.baselines import cloze
from benchmarks.figures import Figure
from benchmarks.gpu_check import supplies
from benchmarks.gpu_check.parts import IncompleteError, Setup
from benchmarks.gpu_check.workers import OutOfTimeError, Prepare, WorkerError, Workers
from benchmarks.sweeps import SHARED, fusing, run_together
from search.planning.demand import GROUP_ON_A_GPU

TRIAL = SHARED | {"method": "prompt", "epochs": 3, "batch_size": 8, "precision": "bf16"}
TRIAL |= {"warmup": 0.1, "schedule": "linear", "weight_decay": 0.01, "max_grad_norm": 1.0}
_STAND_IN_MOST = 2
"""Processes, and trials in a group."""
_PROCESS_BYTES, _RIVAL_BYTES = 3e9, 6e9
"""Generous: CUDA's context, the pretrained encoder and a scoring pass; and those with a rival's trial."""
_RIVAL_SECONDS = 60
"""A rival is given up after this long, so that one that hangs leaves time for the next."""
_TIME_TO_END = 3
"""Seconds before the part's deadline, at which any side is given up."""

Scored = tuple[list[float], str]
"""A process's trials: their weighted F1, and how they were grouped."""


@dataclass(frozen=True)
class Rival:
    name: str
    script: type[cloze.Loop]
    processes: int
    library: str = ""
    """One that it needs and episweep does not."""


@dataclass(frozen=True)
class Contest:
    settings: Mapping[str, Any]
    trial_bytes: float
    """Allowed for each trial of a group."""
    processes: Sequence[int]
    """episweep is timed with each of these numbers."""
    rivals: Sequence[Rival]
    h100_seconds: float
    """The target for a trial. On any other card it is shown without a verdict."""
    lead: float | None = None
    """How many times as fast as the best rival it should be."""

    @property
    def name(self) -> str:
        return f"`train: {self.settings['train']}`"


@dataclass(frozen=True)
class Pace:
    who: str
    seconds: float
    """For each trial."""


ALL = Contest(
    TRIAL | {"train": "all", "encoder_lr": 2e-5},
    # A trial may take 1.8 GB, and the allocator leaves gaps.
    trial_bytes=2e9,
    processes=(4, 1),
    rivals=(
        Rival("a careful loop", cloze.Loop, 8),
        Rival("that loop in a CUDA graph", cloze.GraphedLoop, 1),
        Rival("the Trainer", cloze.WithTrainer, 8, "accelerate"),
    ),
    # Sixteen stacked encoders in plain torch took 0.68 s there, and the best rival 1.49 s.
    h100_seconds=0.70,
    lead=2,
)
LORA = Contest(
    TRIAL | {"train": "lora", "encoder_lr": 3e-4, "lora_rank": 8, "lora_alpha": 16},
    trial_bytes=0.3e9,
    processes=(4, 1),
    rivals=(
        Rival("a careful loop with peft", cloze.Loop, 8, "peft"),
        Rival("that loop in a CUDA graph", cloze.GraphedLoop, 4, "peft"),
    ),
    # Sixteen stacked adapters in one process's CUDA graph took 0.23 s there, and the best rival 0.86 s.
    h100_seconds=0.20,
)


def whole_encoder(setup: Setup) -> Iterator[Figure]:
    return hold(ALL, setup)


def lora(setup: Setup) -> Iterator[Figure]:
    return hold(LORA, setup)


def hold(contest: Contest, setup: Setup) -> Iterator[Figure]:
    """A side that fails is reported, and the others still run."""
    card, room = ("", 0) if setup.stand_in else (torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0])
    with Workers() as workers:
        sides = _Sides(contest, setup, workers, room)
        for processes, trials in _layouts(contest, setup, room):
            yield sides.time_episweep(processes, trials)
        if sides.ours:
            yield against_the_clock(contest, sides.ours, card)
        for rival in contest.rivals:
            yield sides.time_rival(rival)
    if sides.ours and sides.theirs:
        yield against_the_best(contest, sides.ours, sides.theirs)
    if sides.failures:
        raise RuntimeError("; ".join(sides.failures))
    if sides.gaps:
        raise IncompleteError("; ".join(sides.gaps))


class _Sides:
    """Times one side after another, and keeps what became of each."""

    def __init__(self, contest: Contest, setup: Setup, workers: Workers, room: float) -> None:
        self._contest, self._setup, self._workers, self._room = contest, setup, workers, room
        self.ours: list[Pace] = []
        self.theirs: list[Pace] = []
        self.failures: list[str] = []
        """episweep's own. Any other side that gives no time leaves a gap."""
        self.gaps: list[str] = []

    def time_episweep(self, processes: int, trials: int) -> Figure:
        who, setup = f"episweep in {_processes(processes)}", self._setup
        work = [partial(_prepare_group, self._contest, setup, trials, place) for place in range(processes)]
        try:
            return self._time(who, work, math.inf, self.ours)
        except WorkerError as error:
            (self.gaps if isinstance(error, OutOfTimeError) else self.failures).append(f"{who}: {error}")
            return self._figure(who, "failed", str(error))

    def time_rival(self, rival: Rival) -> Figure:
        setup = self._setup
        fitting = _STAND_IN_MOST if setup.stand_in else max(int(self._room // _RIVAL_BYTES), 1)
        processes = min(rival.processes, fitting)
        who = f"{rival.name} in {_processes(processes)}"
        if setup.stand_in and rival.script is cloze.GraphedLoop:
            return self._figure(who, "skipped", "The stand-in has no CUDA graphs.")
        if rival.library and not find_spec(rival.library):
            self.gaps.append(f"{who}: it needs the library {rival.library}")
            return self._figure(who, "skipped", f"It needs the library {rival.library}.")
        if _shuns_the_stand_in(rival, setup):
            self._workers.end()
        work = [partial(_prepare_rival, self._contest, setup, rival, seed) for seed in range(processes)]
        try:
            return self._time(who, work, math.inf if setup.stand_in else _RIVAL_SECONDS, self.theirs)
        except WorkerError as error:
            self.gaps.append(f"{who}: {error}")
            return self._figure(who, "failed", str(error))

    def _time(self, who: str, work: Sequence[Prepare], most_seconds: float, paces: list[Pace]) -> Figure:
        deadline = min(time.time() + most_seconds, self._setup.deadline - _TIME_TO_END)
        seconds, results = self._workers.timed(work, deadline)
        scores = [score for own, _ in results for score in own]
        groups = ", ".join(sorted({groups for _, groups in results}))
        paces.append(Pace(who, seconds / len(scores)))
        how = f"{len(scores)} trials in {seconds:.1f} s, {groups}. Mean weighted F1 {fmean(scores):.3f}."
        return self._figure(who, f"{paces[-1].seconds:.3f} s a trial", how)

    def _figure(self, who: str, measured: str, how: str) -> Figure:
        return Figure(f"{self._contest.name}: {who}", measured, how=how)


def against_the_clock(contest: Contest, ours: Sequence[Pace], card: str) -> Figure:
    best = _quickest(ours)
    met = best.seconds <= contest.h100_seconds if "H100" in card else None
    target = f"{contest.h100_seconds:.2f} s on an H100"
    return Figure(f"{contest.name}: episweep's best", f"{best.seconds:.3f} s a trial", target, met, best.who)


def against_the_best(contest: Contest, ours: Sequence[Pace], theirs: Sequence[Pace]) -> Figure:
    best, rival = _quickest(ours), _quickest(theirs)
    lead, how = rival.seconds / best.seconds, f"{best.who}, against {rival.who}."
    met = None if contest.lead is None else lead >= contest.lead
    if len(theirs) < len(contest.rivals):
        how += " A rival that did not run may be quicker."
        met = None if met else met
    target = f"{contest.lead:g}×" if contest.lead else ""
    return Figure(f"{contest.name}: against the best rival", f"{lead:.2f}× as fast", target, met, how)


def fitting_layout(processes: int, trial_bytes: float, room: float) -> tuple[int, int]:
    """The processes, and the trials in each one's group, that so many bytes hold. Never none."""
    processes = max(min(processes, int(room // (_PROCESS_BYTES + trial_bytes))), 1)
    trials = int((room / processes - _PROCESS_BYTES) // trial_bytes)
    return processes, max(min(trials, GROUP_ON_A_GPU), 1)


def _layouts(contest: Contest, setup: Setup, room: float) -> list[tuple[int, int]]:
    if setup.stand_in:
        return [(min(processes, _STAND_IN_MOST), _STAND_IN_MOST) for processes in contest.processes]
    layouts = (fitting_layout(processes, contest.trial_bytes, room) for processes in contest.processes)
    return list(dict.fromkeys(layouts))


def _shuns_the_stand_in(rival: Rival, setup: Setup) -> bool:
    """The Trainer fails in a process that has registered it, so it gets the CPU in new processes."""
    return setup.stand_in and rival.script is cloze.WithTrainer


def _prepare_group(contest: Contest, setup: Setup, trials: int, place: int) -> Callable[[], Scored]:
    materials = supplies.load(setup, supplies.TIMED)
    config, task = materials.config(contest.settings), replace(materials.task, test=None)
    seeds = range(place * trials, (place + 1) * trials)

    def run(config: models.Config) -> Scored:
        outcomes = run_together([models.TrialSpec(config, task, seed) for seed in seeds], materials.device)
        return [outcome.validation["weighted_f1"] for outcome in outcomes], f"in {fusing(outcomes)}"

    run(models.revise(config, {"epochs": 1}))
    return partial(run, config)


def _prepare_rival(contest: Contest, setup: Setup, rival: Rival, seed: int) -> Callable[[], Scored]:
    # Batches change their shape, and cuDNN's attention makes a plan for each new one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    materials = supplies.load(setup, supplies.TIMED, "cpu" if _shuns_the_stand_in(rival, setup) else None)
    script = rival.script(materials.job(contest.settings))
    script.warm_up(seed)
    return lambda: ([script.run_trial(seed)], "one in each process")


def _quickest(paces: Sequence[Pace]) -> Pace:
    return min(paces, key=lambda pace: pace.seconds)


def _processes(count: int) -> str:
    return "1 process" if count == 1 else f"{count} processes"
