"""One Ray Tune run, in a thread of its own. Each of its trials is a worker.

Tune reserves a worker's cores and GPU, starts its process, and says when it dies. No job passes through Tune.
"""

import logging
import pickle
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.air._internal import usage
from ray.tune.execution.class_cache import _ActorClassCache
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from models.types import Rows
from search.on_ray.lean_ray import is_lean
from search.on_ray.local_ray import environment
from search.on_ray.trainable import MakeWorker, TrainableSetup, WorkerTrainable, pack, training_worker
from search.workers.backend import Capacity, Host, Job, Lost, Post, Stop, WorkerSetup

_PAUSE = 1.0
"""Seconds between the turns of Tune's loop while no worker starts or ends. It notices a death that late."""
_QUICK_SECONDS = {False: 2.0, True: 30.0}
"""How long after a change the loop makes no pause, without and with workers that are starting."""
_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # The records are the only state.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_WARN_THRESHOLD_S": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def _inheriting_variables() -> AbstractContextManager[object]:
    """Tune would pass some to its actors in an environment of their own, and each would import Ray twice."""
    return patch.object(_ActorClassCache, "get", staticmethod(cache(ray.remote)))


class _Silent(tune.ProgressReporter):
    """In a notebook, Tune's own reporter would clear the cell's output, and our progress bar with it."""

    def should_report(self, trials: list[Any], done: bool = False) -> bool:
        return False


class TuneWorkers:
    """The driver's side of the workers on a Ray. Jobs and reports pass through the mailbox."""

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
        self._shared = TrainableSetup(setup, ray.get_runtime_context().get_node_id(), mailbox, make_worker)
        self._mailbox = mailbox
        self._post = post
        self._capacity = capacity
        self._avoided: frozenset[str] = frozenset()
        self._asked: deque[dict[str, Any]] = deque()
        self._starting: set[int] = set()
        self._withdrawn: deque[int] = deque()
        """Those that were ended while they waited for a place."""
        self._actors: dict[int, Any] = {}
        self._changed = threading.Event()
        """Setting it wakes Tune's loop."""
        self._last_change = time.monotonic()
        self._is_over = False

    @contextmanager
    def running(self) -> Iterator["TuneWorkers"]:
        receiver = threading.Thread(target=self._receive, name="reports", daemon=True)
        receiver.start()
        logger = logging.getLogger("ray.tune")
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        with (
            environment(_ENVIRONMENT),
            # For its usage statistics Tune would import MLflow and W&B, even with the statistics off.
            patch.object(usage, "tag_callbacks"),
            _inheriting_variables() if is_lean() else nullcontext(),
            tempfile.TemporaryDirectory(prefix="episweep-") as scratch,
        ):
            thread = threading.Thread(target=self._run, args=(scratch,), name="tune", daemon=True)
            thread.start()
            try:
                try:
                    yield self
                finally:
                    # Tune would wait for the jobs that are under way.
                    for actor in [*self._actors.values(), self._mailbox]:
                        ray.kill(actor)
            finally:
                self._is_over = True
                self._changed.set()
                thread.join()
                logger.setLevel(level)
        receiver.join()

    def capacity(self) -> Capacity:
        return self._capacity(self._avoided)

    def describe(self) -> str:
        has = ray.cluster_resources()
        return f"the cluster has {has.get('CPU', 0):g} CPUs and {has.get('GPU', 0):g} GPUs"

    def share(self, rows: Rows) -> Any:
        return ray.put(rows)

    def add(self, worker: int, is_beside_gpus: bool) -> None:
        avoided = ",".join(sorted(self._avoided))
        self._asked.append({"worker": worker, "is_beside_gpus": is_beside_gpus, "avoided": avoided})
        self._changed.set()

    def avoid(self, hosts: Collection[Host]) -> None:
        self._avoided = frozenset(host.id for host in hosts)

    def send(self, jobs: Mapping[int, Job | None]) -> None:
        self._mailbox.send.remote({worker: job and pack(job) for worker, job in jobs.items()})
        for worker, job in jobs.items():
            if job is None:
                if self._actors.pop(worker, None) is None:
                    self._withdrawn.append(worker)
                self._changed.set()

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
            self._post(Stop(f"the workers can no longer be reached: {_one_line(error)}"))

    def _run(self, scratch: str) -> None:
        searcher, scheduler, stopper, callback = self._parts()
        try:
            tune.run(
                WorkerTrainable,
                name="episweep",
                config={"shared": self._shared, "worker": -1, "is_beside_gpus": False, "avoided": ""},
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=-1,
                stop=stopper,
                callbacks=[callback],
                storage_path=scratch,
                raise_on_failed_trial=False,
                verbose=0,
                progress_reporter=_Silent(),
            )
        except Exception as error:
            self._post(Stop(f"Ray Tune failed: {_one_line(error)}"))

    def _stop_withdrawn(self, controller: Any, trials: list[Any]) -> None:
        workers = {self._withdrawn.popleft() for _ in range(len(self._withdrawn))}
        self._starting -= workers
        for trial in trials:
            if trial.status == trial.PENDING and trial.config["worker"] in workers:
                controller.stop_trial(trial)

    def _pause(self) -> None:
        """Workers that wait for a node to come count as starting, and may wait for the whole run."""
        is_quick = time.monotonic() - self._last_change < _QUICK_SECONDS[bool(self._starting)]
        if self._changed.wait(0 if is_quick else _PAUSE):
            self._changed.clear()
            self._last_change = time.monotonic()

    def _parts(self) -> tuple[Searcher, FIFOScheduler, tune.Stopper, tune.Callback]:
        """Tune pickles these with the experiment's state, so they hold none of ours."""
        run = self
        controllers: list[Any] = []

        class WorkerRequests(Searcher):
            def suggest(self, trial_id: str) -> Any:
                if run._is_over:
                    return Searcher.FINISHED
                if not run._asked:
                    return None
                run._starting.add(run._asked[0]["worker"])
                return run._asked.popleft()

            def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
                """The callback deals with that."""

            def save(self, checkpoint_path: str) -> None:
                """There is nothing to restore."""

        class FirstComeFirstServed(FIFOScheduler):
            """Only a scheduler is shown Tune's controller, which can stop a trial that has not started."""

            def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
                controllers[:] = [tune_controller]

            def __reduce__(self) -> Any:
                return FIFOScheduler, ()

        class EndOfRun(tune.Stopper):
            def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
                return False

            def stop_all(self) -> bool:
                return run._is_over

            def __reduce__(self) -> Any:
                return tune.Stopper, ()

        class Watch(tune.Callback):
            def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
                run._starting.discard(trial.config["worker"])
                run._changed.set()

            def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
                run._changed.set()

            def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
                run._starting.discard(trial.config["worker"])
                run._post(Lost(trial.config["worker"], _one_line(trial.get_error() or "no cause is known")))
                run._changed.set()

            def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
                if run._withdrawn and not run._asked:
                    run._stop_withdrawn(controllers[0], trials)
                if not run._is_over:
                    run._pause()

            def __reduce__(self) -> Any:
                return tune.Callback, ()

        return WorkerRequests(), FirstComeFirstServed(), EndOfRun(), Watch()


def _one_line(error: object) -> str:
    return " ".join(str(error).split())[-400:]
