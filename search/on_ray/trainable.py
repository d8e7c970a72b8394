"""A worker as a Tune trial. Its one step lasts until the driver has no more jobs for it."""

import os
import pickle
import signal
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from models.encoders.description import Encoder
from models.settings.paths import NamedPath
from search.garbage import keep_freed_memory
from search.on_ray.local_ray import REAL_HOME
from search.on_ray.nodes import Relay, bring_encoder, ray_nodes
from search.placement import machines
from search.vocabulary import Card, Place
from search.workers.backend import LOOK_SECONDS, Host, Job, Joined, Reported, Rules, Seen, Train, WorkerSetup

if TYPE_CHECKING:
    from search.workers.worker import Worker

MakeWorker = Callable[[Rules, WorkerSetup, str, Card | None], "Worker"]
"""Called once in each worker's process, with its own rules, the id of the driver's node, and its GPU."""


@dataclass(frozen=True)
class TrainableSetup:
    setup: WorkerSetup
    driver_node: str
    mailbox: Any
    make_worker: MakeWorker


def pack(job: Job) -> tuple[bytes, Mapping[str, Any]]:
    """The blocks' handles travel beside the bytes, where Ray can count who holds them."""
    if isinstance(job, Train):
        return pickle.dumps(replace(job, blocks={})), job.blocks
    return pickle.dumps(job), {}


def _unpack(content: bytes, blocks: Mapping[str, Any]) -> Job:
    job: Job = pickle.loads(content)
    return replace(job, blocks=blocks) if isinstance(job, Train) else job


def training_worker(rules: Rules, setup: WorkerSetup, driver_node: str, card: Card | None) -> "Worker":
    from search.workers.worker import Worker  # Here, so that the driver need not import torch.

    @lru_cache
    def local_copy(encoder: Encoder | NamedPath) -> str | None:
        folder, sizes = setup.encoders[encoder.revision]
        source = Relay(folder, driver_node)
        return None if source.is_direct else bring_encoder(encoder, source, sizes)

    keep_freed_memory()
    return Worker(
        rules,
        Relay(setup.folder, driver_node),
        fetch_rows=ray.get,
        fetch_encoder=local_copy,
        card=card,
        is_own_process=True,
    )


def _own_place(host: Host) -> Place:
    """Ray has named the worker's GPU in CUDA_VISIBLE_DEVICES."""
    ids = ",".join(map(str, ray.get_gpu_ids()))
    if not ids:
        return Place()
    card = next(iter(machines.nvidia_cards()[0]), Card())
    card = replace(card, number=card.number or ids, node=host.name * (len(ray.nodes()) > 1))
    return Place(card.uuid or f"{host.id} {ids}", card)


class WorkerTrainable(tune.Trainable):
    """The process lives on from job to job, and so do its imports, its encoder and its rows."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        allocation = config["shared"].setup.allocation
        bundle = {"CPU": 1} if config["is_beside_gpus"] else {"CPU": allocation.cpus, "GPU": allocation.gpus}
        elsewhere = [{"ray.io/node-id": f"!in({config['avoided']})"}] if config["avoided"] else None
        return tune.PlacementGroupFactory([bundle], bundle_label_selector=elsewhere)

    def setup(self, config: dict[str, Any]) -> None:
        if REAL_HOME in os.environ:  # For the user's model cache and credentials.
            os.environ["HOME"] = os.environ[REAL_HOME]
        # A run's own Ray starts with it blocked.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        shared: TrainableSetup = config["shared"]
        rules = shared.setup.rules
        own_rules = replace(rules, gpus=0.0, threads=1) if config["is_beside_gpus"] else rules
        node = ray.get_runtime_context().get_node_id()
        host = Host(node, socket.gethostname(), machines.memory(), ray_nodes()[node].gpus)
        self._joined = Joined(config["worker"], _own_place(host), host)
        card = self._joined.place.card if self._joined.place.gpu else None
        self._worker = shared.make_worker(own_rules, shared.setup, shared.driver_node, card)
        self._mailbox, self._number = shared.mailbox, config["worker"]

    def step(self) -> dict[str, Any]:
        # With the actor's handle, the driver can end this worker in the middle of a job. It travels inside
        # the bytes, since a process that opens it imports this module, and Tune with it.
        message = pickle.dumps((self._joined, ray.get_runtime_context().current_actor))
        while packed := self._exchange(message):
            message = pickle.dumps((Reported(self._number, self._worker.run(_unpack(*packed))), None))
        return {"done": True}

    def _exchange(self, message: bytes) -> Any:
        """The driver ends the mailbox with the run, perhaps before a worker has heard that it is over."""
        answer = self._mailbox.exchange.remote(self._number, message)
        while True:
            try:
                return ray.get(answer, timeout=LOOK_SECONDS)
            except ray.exceptions.RayActorError:
                return None
            except ray.exceptions.GetTimeoutError:
                if card := self._worker.look():
                    self._mailbox.leave.remote(pickle.dumps((Seen(self._number, card), None)))
