"""The backend of `--workers 0`: the driver's own process runs one job after another, with no Ray."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from models.types import Rows
from search.placement import machines
from search.placement.allocation import Allocation, Needs, Request, allocate
from search.vocabulary import Job, Place
from search.workers.backend import Capacity, Host, Joined, Post, Reported, Workers, WorkerSetup
from search.workers.limits import on_interrupt, raise_interrupt


class InProcess:
    def __init__(self, request: Request) -> None:
        self._machine = machines.this_machine()
        # The process is the caller's, who may have limited its threads.
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        threads = min(int(limit), int(self._machine.cpus)) if limit.isdecimal() else 0
        self._request = replace(request, workers=1, threads=request.threads or threads or None)
        self.hardware = request.hardware([self._machine])

    def allocate(self, needs: Needs, may_grow: bool = False) -> Allocation:
        return allocate(self._request, [self._machine], needs, may_grow)

    @contextmanager
    def start(self, setup: WorkerSetup, post: Post) -> Iterator[Workers]:
        yield _OneWorker(setup, Place("0", self._machine.gpu_memory) if setup.rules.gpus else Place(), post)


class _OneWorker:
    in_driver = True

    def __init__(self, setup: WorkerSetup, place: Place, post: Post) -> None:
        from search.workers.worker import Worker  # Here, because it imports torch.

        self._worker = Worker(setup.rules, setup.folder, fetch_rows=self.share)
        self._place = place
        self._post = post

    def capacity(self) -> Capacity:
        return Capacity(1)

    def describe(self) -> str:
        return "the trials run in this process"

    def share(self, rows: Rows) -> Any:
        return rows

    def add(self, worker: int, is_beside_gpus: bool) -> None:
        self._post(Joined(worker, self._place))

    def avoid(self, host: Host) -> None:
        """There is no other node, so the run stops."""

    def send(self, jobs: Mapping[int, Job | None]) -> None:
        for worker, job in jobs.items():
            if job is not None:
                with on_interrupt(raise_interrupt):
                    self._post(Reported(worker, self._worker.run(job)))
