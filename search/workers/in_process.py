"""The backend of `--workers 0`: the driver's own process runs one job after another, with no Ray."""

import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from models.types import Rows
from search.placement import machines
from search.placement.allocation import Allocation, Needs, Request, allocate, roomiest_first
from search.vocabulary import Place
from search.workers.backend import (
    LOOK_SECONDS,
    Capacity,
    Host,
    Job,
    Joined,
    Post,
    Reported,
    Seen,
    Workers,
    WorkerSetup,
)
from search.workers.signals import on_interrupt, raise_interrupt


class InProcess:
    def __init__(self, request: Request) -> None:
        self._machine = machines.this_machine()
        # The process is the caller's, who may have limited its threads.
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        threads = min(int(limit), int(self._machine.cpus)) if limit.isdecimal() else 0
        self._request = replace(request, workers=1, threads=request.threads or threads or None)
        self.hardware = request.hardware([self._machine])

    def allocate(self, needs: Needs, may_grow: bool = False) -> Allocation:
        allocation = allocate(self._request, [self._machine], needs, may_grow)
        others, fault = roomiest_first(allocation)[1:], "without Ray, a run has one worker"
        cards = (replace(card, fault=fault) if card in others else card for card in allocation.cards)
        return replace(allocation, cards=tuple(cards))

    @contextmanager
    def start(self, setup: WorkerSetup, post: Post) -> Iterator[Workers]:
        from search.workers.gpu import empty_cache  # Here, because it imports torch.

        try:
            yield _OneWorker(setup, post)
        finally:
            empty_cache()


class _OneWorker:
    in_driver = True

    def __init__(self, setup: WorkerSetup, post: Post) -> None:
        from search.workers.worker import Worker  # Here, because it imports torch.

        card = next(iter(roomiest_first(setup.allocation)), None)
        self._worker = Worker(setup.rules, setup.folder, fetch_rows=self.share, card=card)
        self._post = post
        self._number, self._next_look = 0, time.monotonic() + LOOK_SECONDS

    def capacity(self) -> Capacity:
        if time.monotonic() > self._next_look and (card := self._worker.look()):
            self._next_look = time.monotonic() + LOOK_SECONDS
            self._post(Seen(self._number, card))
        return Capacity(1)

    def describe(self) -> str:
        return "the trials run in this process"

    def share(self, rows: Rows) -> Any:
        return rows

    def add(self, worker: int, is_beside_gpus: bool) -> None:
        self._number, card = worker, self._worker.look()
        self._post(Joined(worker, Place(card.uuid or "0", card) if card else Place()))

    def avoid(self, hosts: Collection[Host]) -> None:
        """There is no other node, so the run stops."""

    def send(self, jobs: Mapping[int, Job | None]) -> None:
        for worker, job in jobs.items():
            if job is not None:
                with on_interrupt(raise_interrupt):
                    self._post(Reported(worker, self._worker.run(job)))
