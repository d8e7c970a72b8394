"""The driver's side of the workers on a Ray."""

import pickle
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ray

from models.types import Rows
from search.on_ray.trainable import MakeWorker, TrainableSetup, pack, training_worker
from search.on_ray.tune_run import TuneRun, one_line
from search.vocabulary import Job
from search.workers.backend import Capacity, Host, Post, Stop, WorkerSetup


class TuneWorkers:
    in_driver = False

    def __init__(
        self,
        mailbox: Any,
        setup: WorkerSetup,
        post: Post,
        capacity: Callable[[frozenset[str]], Capacity],
        make_worker: MakeWorker = training_worker,
    ) -> None:
        """`capacity` is given the ids of the nodes that are avoided."""
        self._capacity = capacity
        self._avoided: frozenset[str] = frozenset()
        self._post = post
        self._mailbox = mailbox
        node = ray.get_runtime_context().get_node_id()
        self._tune = TuneRun(TrainableSetup(setup, node, mailbox, make_worker), post)
        self._actors: dict[int, Any] = {}

    @contextmanager
    def running(self) -> Iterator["TuneWorkers"]:
        receiver = threading.Thread(target=self._receive, name="reports", daemon=True)
        receiver.start()
        with self._tune.running():
            try:
                yield self
            finally:
                # Tune would wait for the jobs that are under way.
                for actor in [*self._actors.values(), self._mailbox]:
                    ray.kill(actor)
        receiver.join()

    def capacity(self) -> Capacity:
        return self._capacity(self._avoided)

    def describe(self) -> str:
        has = ray.cluster_resources()
        return f"the cluster has {has.get('CPU', 0):g} CPUs and {has.get('GPU', 0):g} GPUs"

    def share(self, rows: Rows) -> Any:
        return ray.put(rows)

    def add(self, worker: int, is_beside_gpus: bool) -> None:
        self._tune.add(worker, is_beside_gpus, sorted(self._avoided))

    def avoid(self, hosts: Collection[Host]) -> None:
        self._avoided = frozenset(host.id for host in hosts)

    def send(self, jobs: Mapping[int, Job | None]) -> None:
        self._mailbox.send.remote({worker: job and pack(job) for worker, job in jobs.items()})
        for worker, job in jobs.items():
            if job is None:
                if self._actors.pop(worker, None) is None:
                    self._tune.withdraw(worker)
                self._tune.wake()

    def _receive(self) -> None:
        try:
            while True:
                for event, actor in map(pickle.loads, ray.get(self._mailbox.receive.remote())):
                    if actor is not None:
                        self._actors[event.worker] = actor
                    self._post(event)
        except ray.exceptions.RayActorError:
            self._post(
                Stop("the process that carries the workers' messages was killed, perhaps for its memory")
            )
        except Exception as error:
            self._post(Stop(f"the workers can no longer be reached: {one_line(error)}"))
