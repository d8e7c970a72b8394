"""Before a run: `plan` says what it would do and how long it would take, and `fetch` downloads for it."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import models
from cluster.storage import Folder
from search.comparison import formats
from search.comparison.grid import Grid, Page, text_column
from search.comparison.wording import counted
from search.errors import StudyError
from search.placement import machines
from search.placement.allocation import Needs, Request, allocate, roomiest_first
from search.placement.gpu_memory import GpuMemory
from search.placement.workload import Workload, measure_core
from search.planning.cells import spell
from search.planning.design import Design
from search.planning.work import RAY_SECONDS, START_SECONDS
from search.running.advice import gpu_notes, idle_machine, study_notes, unknown_costs
from search.scheduling.ended import Ended, read_ended
from search.scheduling.schedule import Schedule
from search.store.manifest import read_manifest
from search.store.records import read_points
from search.study import Study, load_study
from search.terminal import duration
from search.vocabulary import Card, Place
from search.workers.in_process import InProcess

if TYPE_CHECKING:
    import pandas
_H100_NODE = machines.Node(16, cards=(Card(80e9, capability=(9, 0)),))


@dataclass(frozen=True)
class CellPlan:
    title: str
    axes: Mapping[str, Any]
    settings: Mapping[str, Any]
    tuned: Mapping[str, Mapping[str, Any]]
    tuning_trials: int
    final_trials: int
    done: int
    most_trials: int = 0
    """Tuning and final ones together, if `decide` runs it to `most`."""


@dataclass(frozen=True)
class Cost:
    """The fields of `Plan` that `decide` may raise."""

    trials: int
    texts_to_encode: int
    seconds: float
    gpu_hours: float
    cost: float | None


@dataclass(frozen=True)
class Plan:
    name: str
    cells: Sequence[CellPlan]
    trials: int
    done: int
    texts_to_encode: int
    seconds: float
    """For what is left, on this machine. Its GPUs are taken to be as quick as H100s."""
    workers: int
    gpu_hours: float
    """For what is left, were it run on H100s."""
    cost: float | None
    warnings: Sequence[str]
    at_most: Cost | None = None
    """Under `decide`, the figures above are the least, and these hold if nothing more is ever decided."""

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each cell: its axes, its counts of trials, and what it tunes."""
        counts = ("tuning_trials", "final_trials", "most_trials", "done")
        columns: formats.Columns = {"cell": [cell.title for cell in self.cells]}
        columns |= {axis: [cell.axes[axis] for cell in self.cells] for axis in self.cells[0].axes}
        columns |= {name: [getattr(cell, name) for cell in self.cells] for name in counts}
        return formats.to_arrow(columns | {"tuned": list(map(tuned, self.cells))}).to_pandas()

    def _repr_html_(self) -> str:
        return formats.to_html(page(self))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        formats.pretty(page(self), printer)


@models.as_first_read()
def plan(
    study: str | Path | Mapping[str, Any] | Study,
    out: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    threads: int | None = None,
    gpus_per_trial: float | None = None,
    fuse: int | None = None,
    price: float | None = None,
) -> Plan:
    """It writes nothing. `price` is that of one GPU for an hour."""
    if price is not None and not price >= 0:
        raise StudyError("--price cannot be negative")
    request = Request(1 if workers == 0 else workers, threads, gpus_per_trial, fuse)
    machine = machines.this_machine()
    hardware = request.hardware([machine])
    design = Design.of(load_study(study, overrides), hardware.gpu, hardware.half)
    previous = None if out is None else read_manifest(Folder(out))
    design = design.continuing(previous)
    needs = Needs.of(design)
    may_grow = needs.gpu and not machine.gpus
    allocation = allocate(request, [machine], needs, may_grow)
    ended = Ended() if out is None else read_ended(Folder(out), design)
    schedule = Schedule(design, ended, None if out is None else read_points(Folder(out)))
    done = Counter(slot.cell for slot in schedule.slots() if slot.trial_id in ended)
    least = Workload(schedule, fuse)
    most = Workload(schedule, fuse, at_most=True) if design.decide else least
    is_alone = workers == 0 or most.is_quicker_without_ray(request, allocation)
    if is_alone:
        allocation = InProcess(request).allocate(needs, may_grow)

    gpu_node = machine if needs.gpu and machine.gpus > 0 else _H100_NODE
    core, workers_now = cache(measure_core), GpuMemory(request, allocation, needs).workers_now()

    def cost_of(workload: Workload) -> Cost:
        gpu_seconds = _seconds_of_gpus(workload, request, gpu_node, needs)
        if needs.gpu:
            seconds = gpu_seconds / workload.busy_workers(allocation.devices(workers_now))
        else:
            seconds = workload.seconds_on_cpus(allocation, core())
        seconds += START_SECONDS + (0 if is_alone else RAY_SECONDS)
        return Cost(
            trials=done.total() + workload.trials,
            texts_to_encode=sum(len(texts) for _, texts in workload.missing),
            seconds=min(seconds, design.study.search.time or math.inf) if workload.trials else 0.0,
            gpu_hours=gpu_seconds / 3600,
            cost=None if price is None else price * gpu_seconds / 3600,
        )

    return Plan(
        name=design.study.name,
        cells=_cell_plans(schedule, done),
        done=done.total(),
        workers=workers_now,
        **vars(cost_of(least)),
        at_most=cost_of(most) if design.decide else None,
        warnings=study_notes(design, design.manifest(), previous, ended)
        + unknown_costs(design)
        + gpu_notes(request, allocation, needs)
        + idle_machine(design, allocation),
    )


def _seconds_of_gpus(workload: Workload, request: Request, node: machines.Node, needs: Needs) -> float:
    if node is _H100_NODE:
        request = Request(gpus_per_trial=request.gpus_per_trial or None, fuse=request.fuse)
    allocation = allocate(request, [node], replace(needs, gpu=True))
    card = roomiest_first(allocation)[0]
    return workload.seconds_of_gpus(
        allocation, GpuMemory(request, allocation, needs), Place(card.uuid or "0", card)
    )


def _cell_plans(schedule: Schedule, done: Mapping[int, int]) -> list[CellPlan]:
    design, seeds = schedule.design, len(schedule.design.study.seeds)
    least, most = schedule.rounds.wanted, schedule.rounds.at_most()
    tunings, most_tunings = schedule.tunings(least), schedule.tunings(most)
    return [
        CellPlan(
            title=cell.title,
            axes=cell.axes,
            settings=cell.settings,
            tuned={name: dimension.as_json() for name, dimension in cell.space.dimensions.items()},
            tuning_trials=design.tuning_trials(cell) * tunings[at],
            final_trials=seeds * least[at],
            done=done[at],
            most_trials=design.tuning_trials(cell) * most_tunings[at] + seeds * most[at],
        )
        for at, cell in enumerate(design.cells)
    ]


@dataclass(frozen=True)
class Fetched:
    encoders: Mapping[str, Path]
    """Each one's folder, by its name."""
    datasets: Sequence[str]
    """Their names in the study. Each has been read whole."""


def fetch(study: str | Path | Mapping[str, Any] | Study, *, overrides: Sequence[str] = ()) -> Fetched:
    """Download all that a study needs, so that it can then run with no network.

    The files go into the hub's cache, which `HF_HOME` places.
    """
    design = Design.of(load_study(study, overrides))
    encoders = {each.name: each.locate() for each in sorted(design.encoders, key=lambda each: each.name)}
    return Fetched(encoders, list(design.study.data_specs))


def common_settings(plan: Plan) -> dict[str, Any]:
    return {
        name: value
        for name, value in plan.cells[0].settings.items()
        if all(name in cell.settings and cell.settings[name] == value for cell in plan.cells)
    }


def own_settings(cell: CellPlan, common: Mapping[str, Any]) -> str:
    return spelt_out(
        {name: value for name, value in cell.settings.items() if name not in {*common, *cell.axes}}
    )


def tuned(cell: CellPlan) -> str:
    return "; ".join(f"{name} {_range(each)}" for name, each in cell.tuned.items())


def totals(plan: Plan) -> list[str]:
    most = plan.at_most or plan

    def span(field: str, spelt: Callable[[Any], str] = "{:,}".format) -> str:
        return " to ".join(dict.fromkeys(spelt(getattr(each, field)) for each in (plan, most)))

    lines = [
        f"{plan.name}: {counted(len(plan.cells), 'cell')}, {span('trials')} trials, "
        f"{plan.done:,} done, {span('texts_to_encode')} texts to encode"
    ]
    if plan.trials > plan.done:
        cost = "" if plan.cost is None else f", costing about {span('cost', '{:,.2f}'.format)}"
        hours = span("gpu_hours", lambda hours: "under 0.01" if hours < 0.01 else f"{hours:,.2f}")
        lines.append(f"About {span('seconds', duration)} on this machine (workers: {plan.workers}).")
        lines.append(f"On GPUs, {hours} GPU-hours{cost}, without start-up and idle time.")
        lines.append("Times on GPUs are rough, and an H100's in bf16.")
    if most.trials > plan.trials:
        lines.append(
            "The least is if the next round decides every comparison, and the most if no round does."
        )
    return lines


def page(plan: Plan) -> Page:
    cells, common = plan.cells, common_settings(plan)
    counts = {"tuning trials": "tuning_trials", "final trials": "final_trials", "done": "done"}
    counts |= {"at most": "most_trials"} if plan.at_most else {}
    values = [
        text_column(title, [f"{getattr(cell, field):,}" for cell in cells], numeric=True)
        for title, field in counts.items()
    ]
    texts = {"tuned": list(map(tuned, cells)), "settings": [own_settings(cell, common) for cell in cells]}
    values += [text_column(title, column) for title, column in texts.items() if any(column)]
    grid = Grid(f"Plan of {plan.name}", [text_column("cell", [cell.title for cell in cells])], values)
    return Page([grid], [f"In every cell: {spelt_out(common)}", *plan.warnings], answer=totals(plan))


def spelt_out(settings: Mapping[str, Any]) -> str:
    spelt = {name: spell(value) for name, value in settings.items()}
    return " ".join(
        f'{name}="{text}"' if name in ("template", "prefix") else f"{name}={text}"
        for name, text in spelt.items()
    )


def _range(dimension: Mapping[str, Any]) -> str:
    if "choices" in dimension:
        text = f"in {spell(dimension['choices'])}"
    else:
        text = f"from {spell(dimension['low'])} to {spell(dimension['high'])}"
    text += " (log)" * dimension.get("log", False)
    text += f" by {spell(dimension['step'])}" if "step" in dimension else ""
    return text + (f" when {spelt_out(dimension['when'])}" if "when" in dimension else "")
