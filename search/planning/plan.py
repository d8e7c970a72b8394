"""`plan`: check everything, and say what a run would do and about how long it would take."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from cluster.storage import Folder
from search.errors import StudyError
from search.features.bank import FeatureBank
from search.planning.cells import Cell
from search.planning.design import Design
from search.planning.estimate import START_SECONDS, TYPICAL_GPU, Speed, measure_core
from search.planning.schedule import Schedule
from search.planning.trials import Trial
from search.running.resources import Layout, Request, default_gpus, lay_out, this_machine
from search.store.manifest import Stage
from search.study import Study, load_study
from search.tuning.standing import read_ended

_SEEDS_LOOKED_AT = 50
"""Texts that only later seeds use are left out of the estimate."""


@dataclass(frozen=True)
class CellPlan:
    title: str
    axes: Mapping[str, Any]
    settings: Mapping[str, Any]
    tuned: Mapping[str, Mapping[str, Any]]
    tuning_trials: int
    final_trials: int
    done: int


@dataclass(frozen=True)
class Plan:
    name: str
    cells: Sequence[CellPlan]
    trials: int
    done: int
    texts_to_encode: int
    seconds: float
    """For what is left, on this machine."""
    workers: int
    gpu_hours: float
    """For what is left, were it run on GPUs."""
    cost: float | None
    warnings: Sequence[str]


def plan(
    study: str | Path | Mapping[str, Any] | Study,
    out: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    threads: int | None = None,
    gpus_per_trial: float | None = None,
    price: float | None = None,
) -> Plan:
    """It writes nothing. `price` is that of one GPU for an hour."""
    if price is not None and not price >= 0:
        raise StudyError("--price cannot be negative")
    request, machine = Request(1 if workers == 0 else workers, threads, gpus_per_trial), this_machine()
    design = Design.of(load_study(study, overrides), request.uses_gpus([machine]))
    layout = lay_out(request, [machine], design.trains_encoder, may_grow=not machine.gpus and design.gpu)
    ended = {} if out is None else read_ended(Folder(out), design)
    schedule = Schedule(design, ended)
    done = Counter(slot.cell for slot in schedule.slots() if slot.trial_id in ended)
    left = +schedule.remaining()

    bank = FeatureBank()
    work = []
    for (position, stage), count in left.items():
        trials = _typical_trials(design, design.cells[position], "tune" if stage == "tune" else "final")
        work.append((count, trials[: len(design.cells[position].probes)]))
        for trial in trials:
            bank.request(trial)
    missing = bank.missing()

    def seconds(head: Speed, encoder: Speed) -> float:
        def one(trial: Trial) -> float:
            return (encoder if trial.setup.config.trains_encoder else head).trial_seconds(trial)

        encoding = sum(encoder.encoding_seconds(*pair) for pair in missing)
        return encoding + sum(count * fmean(map(one, trials)) for count, trials in work)

    gpu_seconds = seconds(TYPICAL_GPU, TYPICAL_GPU)
    gpu_hours = gpu_seconds * (layout.gpus or default_gpus(design.trains_encoder)) / 3600
    busy = gpu_seconds if design.gpu else seconds(*_cpu_speeds(layout))
    at_once = max(min(layout.workers, left.total()), 1)
    return Plan(
        name=design.study.name,
        cells=[_cell_plan(design, cell, done[position]) for position, cell in enumerate(design.cells)],
        trials=done.total() + left.total(),
        done=done.total(),
        texts_to_encode=sum(len(texts) for _, texts in missing),
        seconds=min(START_SECONDS + busy / at_once, design.study.search.time or float("inf"))
        if left
        else 0.0,
        workers=layout.workers,
        gpu_hours=gpu_hours,
        cost=None if price is None else price * gpu_hours,
        warnings=design.warnings,
    )


def _cpu_speeds(layout: Layout) -> tuple[Speed, Speed]:
    """That of a head, which has one thread, and that of an encoder, which has the worker's."""
    core = measure_core()
    return replace(core, flops=core.flops * min(layout.cpus, 1)), replace(
        core, flops=core.flops * layout.cpus
    )


def _typical_trials(design: Design, cell: Cell, stage: Stage) -> list[Trial]:
    """The corners of the cell's space, seed by seed."""
    seeds = range(design.study.search.seeds) if stage == "tune" else design.study.seeds
    draws = [(repeat, seed) for repeat in range(design.repeats) for seed in seeds[:_SEEDS_LOOKED_AT]]
    return [
        design.trial(cell, setup, stage, *draw) for draw in draws[:_SEEDS_LOOKED_AT] for setup in cell.probes
    ]


def _cell_plan(design: Design, cell: Cell, done: int) -> CellPlan:
    return CellPlan(
        title=cell.title,
        axes=cell.axes,
        settings=cell.settings,
        tuned={name: dimension.as_json() for name, dimension in cell.space.dimensions.items()},
        tuning_trials=cell.budget * design.study.search.seeds * design.repeats,
        final_trials=len(design.study.seeds) * design.repeats,
        done=done,
    )
