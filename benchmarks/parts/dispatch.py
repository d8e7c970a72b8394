"""Whether one driver keeps many workers busy, and what idle ones cost it."""

import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import models
from benchmarks.bench import FROZEN, SPACE, Bench
from benchmarks.figures import Figure
from benchmarks.sleeping_workers import OnRay, Simulated, Sleeper, SlowFolder
from search.on_ray.local_ray import environment
from search.placement.allocation import Needs, Request
from search.placement.groups import Placement
from search.planning.design import Design
from search.running.event_loop import execute
from search.running.progress import Display
from search.scheduling.schedule import Schedule
from search.store.output import opened
from search.store.records import read_records
from search.study import load_study
from search.workers.backend import Backend

_JOBS_EACH = 40
_BYTES_A_WORKER = 0.3e9
_MOST_REAL = 64
_IDLE, _SETTLING, _WATCHED = 16, 10.0, 30.0


def measure(bench: Bench) -> Iterator[Figure]:
    bench.warm_cache()
    real = 2 if bench.quick else min(int(psutil.virtual_memory().available / _BYTES_A_WORKER), _MOST_REAL)
    many, job = 4 if bench.quick else 256, Sleeper(0.5 if bench.quick else 1.0)
    with environment(bench.environment), models.as_first_read():
        for sampler in (None, "tpe"):
            busy, how = _busy(bench, Simulated(many, job), many, sampler)
            what = f"{many} simulated workers, {'tuning by TPE' if sampler else 'seeds of fixed cells'}"
            yield Figure(what, f"{busy:.1%} busy", "at least 90%", busy >= 0.9, how)
        yield _on_ray(bench, real, job)
        yield _most_jobs(bench, max(real // 2, 2))
        yield _idle(bench)


def _busy(bench: Bench, backend: Backend, workers: int, sampler: str | None) -> tuple[float, str]:
    """A cell for every two workers, so that twice as many trials are ready as can run."""
    each = 2 * (4 if bench.quick else _JOBS_EACH)
    keys: dict[str, Any] = {"seeds": each}
    if sampler:
        keys = {"tune": SPACE, "search": {"sampler": sampler, "trials": each * 3 // 4}, "seeds": each // 4}
    cells = [1 + number for number in range(workers // 2)]
    records = _run(bench, backend, {"compare": {"max_grad_norm": cells}, **keys})
    ends, seconds = records["ended"].to_numpy(), records["seconds"].to_numpy()
    span = ends.max() - np.min(ends - seconds)
    how = (
        f"{len(ends):,} jobs of {seconds.mean():.2f} s in {span:.1f} s, from first start to last end. "
        f"A write takes {SlowFolder.SECONDS:g} s, and the records fill "
        f"{len(records['file'].unique()):,} files."
    )
    return float(seconds.sum() / (workers * span)), how


def _on_ray(bench: Bench, workers: int, job: Sleeper) -> Figure:
    (real, how), (simulated, _) = (
        _busy(bench, kind(workers, job), workers, None) for kind in (OnRay, Simulated)
    )
    measured = f"{real:.1%} against {simulated:.1%} busy"
    return Figure(f"{workers} real Ray workers against as many simulated", measured, how=how)


def _most_jobs(bench: Bench, workers: int) -> Figure:
    """So few workers cannot ask for 256 jobs a second, unless their jobs take next to no time."""
    used: list[float] = []

    def note_cpu() -> None:
        children = psutil.Process().children(recursive=True)
        [mailbox] = (each for each in children if "ray::Mailbox" in " ".join(each.cmdline()))
        used.append(time.process_time() + sum(mailbox.cpu_times()[:2]))

    keys = {"compare": {"max_grad_norm": list(range(1, 2 * workers))}, "seeds": 2 if bench.quick else 80}
    ends = _run(bench, OnRay(workers, Sleeper(0.01, claimed=1.0), note_cpu, note_cpu), keys)[
        "ended"
    ].to_numpy()
    how = (
        f"{len(ends):,} jobs of 10 ms. The driver and the mailbox take {1000 * np.ptp(used) / len(ends):.1f} "
        "ms of CPU for each, and share the machine with the workers."
    )
    return Figure(
        f"{workers} real Ray workers, flat out", f"{len(ends) / np.ptp(ends):.0f} jobs a second", how=how
    )


def _idle(bench: Bench) -> Figure:
    idle, settling, watched = (1, 1.0, 1.0) if bench.quick else (_IDLE, _SETTLING, _WATCHED)
    readings: list[float] = []

    def watch() -> None:
        for seconds in (settling, watched):
            time.sleep(seconds)
            readings.append(time.process_time())

    watcher = threading.Thread(target=watch)
    _run(bench, OnRay(idle + 1, Sleeper(1.0, settling + watched + 1), watcher.start), {"seeds": idle + 1})
    watcher.join()
    share = (readings[1] - readings[0]) / watched
    how = f"All the driver's threads over {watched:g} s, while one more worker runs the last trial."
    return Figure(
        f"the driver with {idle} real idle workers", f"{share:.1%} of a core", "under 2%", share < 0.02, how
    )


def _run(bench: Bench, backend: Backend, keys: dict[str, Any]) -> Any:
    fixed = {name: value for name, value in FROZEN.items() if name not in keys.get("compare", ())}
    design = Design.of(load_study({"data": bench.files, "fixed": fixed | {"encoder": bench.encoder}, **keys}))
    folder, needs, schedule = (
        SlowFolder(Path(tempfile.mkdtemp(dir=bench.scratch))),
        Needs.of(design),
        Schedule(design, {}),
    )
    with opened(folder, design.study.name, print) as output:
        placement = Placement(Request(fuse=1), backend.allocate(needs), needs)
        execute(schedule, design.manifest(), output, backend, placement, 1200, Display(False))
    if not schedule.is_done:
        raise RuntimeError(f"the study stopped: {schedule.stopped}")
    return read_records(folder, ["ended", "seconds"])
