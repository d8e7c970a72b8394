"""Workers that sleep in place of training, and a slow store. The driver between them is the real one."""

import json
import pickle
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import Any

from cluster.storage import Folder
from models.types import Rows
from search.hashing import stream
from search.placement.allocation import Allocation, Needs
from search.planning.trials import Hardware
from search.store.records import Record
from search.vocabulary import Place
from search.workers.backend import (
    Capacity,
    GroupReport,
    Host,
    Job,
    JobReport,
    Joined,
    Post,
    Reported,
    Train,
    WorkerEvent,
    Workers,
    WorkerSetup,
)


class SlowFolder(Folder):
    SECONDS = 0.1

    def write(self, name: str, content: bytes) -> None:
        time.sleep(self.SECONDS)
        super().write(name, content)

    def delete(self, name: str) -> None:
        time.sleep(self.SECONDS)
        super().delete(name)


@dataclass(frozen=True)
class Sleeper:
    seconds: float
    first_seconds: float | None = None
    """For the trial of seed 0."""
    claimed: float | None = None
    """The seconds that it reports, where they differ. Trials that seem quick would go several to a job."""

    def __call__(self, *_: object) -> "Sleeper":
        return self

    def look(self) -> None:
        """It has no GPU."""

    def run(self, job: Job) -> JobReport:
        assert isinstance(job, Train)
        is_first = self.first_seconds is not None and job.groups[0][0].record.seed == 0
        start = time.time()
        time.sleep(self.first_seconds or 0 if is_first else self.seconds)
        end = time.time()
        return report_of(job, start if self.claimed is None else end - self.claimed, end)


def report_of(job: Job, start: float, end: float) -> JobReport:
    """Records with made-up scores and ten epochs of curves, for the job's one group."""
    assert isinstance(job, Train)
    [group] = job.groups
    return JobReport([GroupReport([_scored(each.record, (end - start) / len(group), end) for each in group])])


def _scored(record: Record, seconds: float, end: float) -> Record:
    score = stream(record.trial_id) % 1000 / 1000
    scores = dict.fromkeys(("weighted_f1", "macro_f1", "accuracy", "nll", "ece"), score)
    curves = json.dumps([{"epoch": epoch, "loss": score / epoch} for epoch in range(1, 11)])
    return replace(record, status="ok", validation=scores, curves=curves, seconds=seconds, ended=end)


class _Backend:
    hardware = Hardware(False, None)

    def __init__(self, count: int, sleeper: Sleeper) -> None:
        self._count = count
        self._sleeper = sleeper

    def allocate(self, needs: Needs) -> Allocation:
        return Allocation(self._count, 1, 1, 0)


class Simulated(_Backend):
    """One thread plays all the workers. Jobs and reports are pickled, as they are on Ray."""

    in_driver = False

    @contextmanager
    def start(self, setup: WorkerSetup, post: Post) -> Iterator[Workers]:
        self._post = post
        self._running: SimpleQueue[tuple[float, int, Job] | None] = SimpleQueue()
        thread = threading.Thread(target=self._end_jobs)
        thread.start()
        try:
            yield self
        finally:
            self._running.put(None)
            thread.join()

    def capacity(self) -> Capacity:
        return Capacity(self._count)

    def describe(self) -> str:
        return "the workers are simulated"

    def share(self, rows: Rows) -> Any:
        return None

    def add(self, worker: int, is_beside_gpus: bool) -> None:
        self._post(Joined(worker, Place()))

    def avoid(self, hosts: Collection[Host]) -> None:
        """All are on one node."""

    def send(self, jobs: Mapping[int, Job | None]) -> None:
        for worker, job in jobs.items():
            if job is not None:
                pickle.dumps(job)
                self._running.put((time.time(), worker, job))

    def _end_jobs(self) -> None:
        for start, worker, job in iter(self._running.get, None):
            end = start + self._sleeper.seconds
            time.sleep(max(end - time.time(), 0))
            self._post(pickle.loads(pickle.dumps(Reported(worker, report_of(job, start, end)))))


class OnRay(_Backend):
    """Real processes, placed by Tune. The driver hears of them once all have started."""

    def __init__(
        self,
        count: int,
        sleeper: Sleeper,
        on_all_joined: Callable[[], None] = lambda: None,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(count, sleeper)
        self._on_all_joined = on_all_joined
        self._on_end = on_end

    @contextmanager
    def start(self, setup: WorkerSetup, post: Post) -> Iterator[Workers]:
        from search.on_ray.local_ray import local_ray

        with local_ray(self._count):
            from search.on_ray.mailbox import start_mailbox
            from search.on_ray.tune_run import TuneWorkers

            together = partial(self._post_together, post, [])
            with TuneWorkers(
                start_mailbox(), setup, together, lambda _: Capacity(self._count), self._sleeper
            ).running() as workers:
                yield workers
                self._on_end()

    def _post_together(self, post: Post, joined: list[Joined], event: WorkerEvent) -> None:
        if not isinstance(event, Joined):
            post(event)
            return
        joined.append(event)
        if len(joined) == self._count:
            self._on_all_joined()
            for each in joined:
                post(each)
