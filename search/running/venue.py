"""Where a run's jobs are done: in this process, on a Ray of the run's own, or on one that exists."""

import os
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Protocol

from cluster.storage import Folder
from models.types import Rows
from search.running.dispatcher import Dispatcher
from search.running.local_ray import joined_ray, local_ray
from search.running.resources import Layout, Request, default_gpus, lay_out, this_machine

DEFAULT_WAIT = 600.0

_AUTOSCALER_LEAD = 16
"""Shifts that may wait beyond what fits now. They are the demand that makes a cluster grow."""
_RECOUNT_SECONDS = 5.0


class Venue(Protocol):
    uses_gpus: bool

    def layout(self, trains_encoder: bool) -> Layout: ...

    def share(self, rows: Rows) -> Any:
        """Put the rows where workers can fetch them, and give their handle."""

    def run(self, dispatcher: Dispatcher, folder: Folder, layout: Layout) -> None: ...


def choose_venue(request: Request, address: str | None, wait: float | None, stack: ExitStack) -> Venue:
    """A cluster that is joined stays so until `stack` closes."""
    if request.workers == 0:
        return Here(request)
    if address:
        stack.enter_context(joined_ray(address))
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return GivenRay(request, wait)
    return OwnRay(request, wait)


def _put(rows: Rows) -> Any:
    import ray

    return ray.put(rows)


class Here:
    """This process, one job after another, with no Ray."""

    def __init__(self, request: Request) -> None:
        self._request = replace(request, workers=1)
        self._machine = this_machine()
        self.uses_gpus = request.uses_gpus([self._machine])

    def layout(self, trains_encoder: bool) -> Layout:
        return lay_out(self._request, [self._machine], trains_encoder)

    def share(self, rows: Rows) -> Any:
        return rows

    def run(self, dispatcher: Dispatcher, folder: Folder, layout: Layout) -> None:
        from search.running.worker import Worker

        worker = Worker(dispatcher.rules, folder, fetch_rows=self.share)
        while not dispatcher.is_over:
            dispatcher.tick(1)
            if job := dispatcher.next_job():
                dispatcher.accept(job, worker.run(job))
            else:
                time.sleep(0.05)  # Another run is encoding the same texts.


class OwnRay:
    """A Ray on this machine, started only when there is something to run."""

    share = staticmethod(_put)

    def __init__(self, request: Request, wait: float | None) -> None:
        self._request = request
        self._wait = wait or DEFAULT_WAIT
        self._machine = this_machine()
        self.uses_gpus = request.uses_gpus([self._machine])

    def layout(self, trains_encoder: bool) -> Layout:
        return lay_out(self._request, [self._machine], trains_encoder)

    def run(self, dispatcher: Dispatcher, folder: Folder, layout: Layout) -> None:
        with local_ray(int(self._machine.cpus), self._machine.gpus):
            from search.running.tune_run import run_on_tune

            run_on_tune(dispatcher, folder, layout, lambda: layout.workers, self._wait)


class GivenRay:
    """A cluster, or a Ray that the caller started. Its nodes may come and go."""

    share = staticmethod(_put)

    def __init__(self, request: Request, wait: float | None) -> None:
        from search.running.tune_run import ray_nodes

        self._request = request
        self._wait = wait or DEFAULT_WAIT
        self._nodes = ray_nodes
        gpus_will_come = os.environ.get("EPISWEEP_GPUS") == "1"
        self._may_grow = gpus_will_come or wait is not None
        self.uses_gpus = request.uses_gpus(ray_nodes()) or (gpus_will_come and request.gpus_per_trial is None)

    def layout(self, trains_encoder: bool) -> Layout:
        request = self._request
        if self.uses_gpus and not request.uses_gpus(self._nodes()):
            request = replace(request, gpus_per_trial=default_gpus(trains_encoder))
        return lay_out(request, self._nodes(), trains_encoder, self._may_grow)

    def run(self, dispatcher: Dispatcher, folder: Folder, layout: Layout) -> None:
        from search.running.tune_run import run_on_tune

        counted, fit = 0.0, 0

        def capacity() -> int:
            nonlocal counted, fit
            if time.monotonic() - counted > _RECOUNT_SECONDS:
                counted, fit = time.monotonic(), int(sum(node.cpus for node in self._nodes()) / layout.cpus)
            return self._request.workers or fit + _AUTOSCALER_LEAD

        run_on_tune(dispatcher, folder, layout, capacity, self._wait)
