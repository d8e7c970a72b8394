"""The backends on Ray: one of the run's own, or one that exists. They import Ray only when it is used."""

import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from cluster.autoscaler import Autoscaler, logs_folder
from cluster.errors import ClusterError
from cluster.launch.file import LaunchFile
from models.user_code.name_clashes import clashes_in
from search.errors import StudyError
from search.on_ray.local_ray import joined_ray, local_ray
from search.placement import machines
from search.placement.allocation import (
    Allocation,
    Needs,
    Request,
    allocate,
    roomiest_first,
    workers_in_memory,
    workers_on,
    workers_sharing,
)
from search.placement.machines import Node
from search.workers.backend import Backend, Capacity, Host, Post, Workers, WorkerSetup

_LEAD = {False: 16, True: 256}
"""Workers that may wait for a node where no launch file gives a limit, without and with word of growth."""
_RECOUNT_SECONDS = 5.0


def ray_backend(
    request: Request, address: str | None, may_grow: bool, stack: ExitStack, say: Callable[[str], None]
) -> Backend | None:
    """None where Ray is missing and was not asked for. A cluster stays joined until `stack` closes."""
    logging.getLogger("ray.widgets.util").setLevel(logging.WARNING)  # It would ask a notebook for ipywidgets.
    if find_spec("ray") is None:
        if address or request.workers:
            option = "--address" if address else f"--workers {request.workers}"
            raise StudyError(
                f"{option} needs Ray, which is not installed: pip install 'ray[default,tune]', "
                "or run in this process with --workers 0"
            )
        say("note: Ray is not installed, so the trials run in this process, as with --workers 0.")
        return None
    _refuse_ray_client(address)
    if address:
        stack.enter_context(joined_ray(address))
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        if not address:
            _refuse_name_clashes()
        return JoinedRay(request, may_grow)
    return OwnRay(request)


def _refuse_name_clashes() -> None:
    """The caller's `ray.init` has put the working folder and the script's first on the workers' path."""
    for place in (*clashes_in(Path.cwd()), *clashes_in(Path(sys.argv[0]).resolve().parent)):
        raise StudyError(
            f"the workers of the Ray that this process started would import {place} in place of episweep's "
            "package of that name. Leave `ray.init` to episweep, with `address=` for a cluster"
        )


def _refuse_ray_client(address: str | None) -> None:
    """Over Ray Client, Tune starts itself again on the cluster, where the driver hears nothing from it."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS")
    is_connected = "ray" in sys.modules and sys.modules["ray"].util.client.ray.is_connected()
    if is_connected or (address or "").startswith("ray://"):
        host = urlsplit(address or "").hostname or "HOST"
        raise StudyError(
            "a study cannot run over Ray Client (ray://). Use the cluster's dashboard, as in "
            f"--address http://{host}:8265, or run on one of its nodes with --address auto"
        )


class OwnRay:
    """A Ray on this machine, started only when there is something to run."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._machine = machines.this_machine()
        self.hardware = request.hardware([self._machine])

    def allocate(self, needs: Needs) -> Allocation:
        return allocate(self._request, [self._machine], needs)

    @contextmanager
    def start(self, setup: WorkerSetup, post: Post) -> Iterator[Workers]:
        allocation = setup.allocation
        variables = {}
        cards, places = roomiest_first(allocation), allocation.workers
        if cards:
            # Ray fills them in this order. A worker whose GPU fills up is followed by one on another.
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(card.uuid for card in cards)
            places = len(cards) * workers_sharing(allocation.gpus)
        cpus = max(int(self._machine.cpus), math.ceil(places * allocation.cpus))
        most = self._request.workers or math.inf
        capacity = Capacity(places, beside_gpus=allocation.cpu_workers, most_working=most)
        with (
            local_ray(cpus, len(cards), variables=variables),
            _tune_workers(setup, post, lambda _: capacity) as workers,
        ):
            yield workers


class JoinedRay:
    """A cluster, or a Ray that the caller started. Its nodes may come and go."""

    def __init__(self, request: Request, may_grow: bool) -> None:
        from search.on_ray.nodes import described_nodes

        self._request = request
        self._nodes = described_nodes()
        self._present: dict[str, Node] = {}
        self._rented: LaunchFile | None = None
        self._autoscaler = Autoscaler(logs_folder())
        gpus_will_come = os.environ.get("EPISWEEP_GPUS") == "1"
        self._may_grow = gpus_will_come or may_grow
        self._counted = -math.inf, frozenset[str](), Capacity(0)
        self.hardware = request.hardware(self._nodes, gpus_will_come)

    def allocate(self, needs: Needs) -> Allocation:
        self._needs = needs
        return allocate(self._request, self._nodes, needs, self._may_grow)

    def start(self, setup: WorkerSetup, post: Post) -> AbstractContextManager[Workers]:
        return _tune_workers(setup, post, partial(self._capacity, setup.allocation))

    def _capacity(self, allocation: Allocation, avoided: frozenset[str]) -> Capacity:
        when, without, _ = self._counted
        if time.monotonic() - when > _RECOUNT_SECONDS or without != avoided:
            self._counted = time.monotonic(), avoided, self._count(allocation, avoided)
        return self._counted[2]

    def _count(self, allocation: Allocation, avoided: frozenset[str]) -> Capacity:
        from search.on_ray.nodes import ray_nodes

        with suppress(ClusterError):  # `ray up` may have brought another limit.
            launch = LaunchFile.on_head()
            self._rented = launch if launch and launch.is_rented else None
        self._present = ray_nodes()
        nodes = [node for name, node in self._present.items() if name not in avoided]
        places = [workers_on(node, allocation) for node in nodes]
        fit = sum(places)
        most = self._request.workers or self._most_workers(allocation, fit)
        # Nodes that join later have idle cores too, though with unknown memory: half are used.
        joined = sum(node.cpus for node in nodes) - sum(node.cpus for node in self._nodes)
        joined -= (fit - allocation.workers) * allocation.cpus
        beside = max(allocation.cpu_workers + int(joined // 2), 0) if allocation.uses_idle_cores else 0
        return Capacity(
            fit if allocation.gpus else min(fit, most),
            max(most - fit, 0),
            beside,
            sum(map(bool, places)),
            self._autoscaler.outlook(),
            partial(self._most_on, allocation),
            replaces_nodes=self._rented is not None,
            most_working=self._request.workers or math.inf,
        )

    def _most_workers(self, allocation: Allocation, fit: int) -> int:
        """Those that do not fit yet wait, and are the demand that makes a cluster grow."""
        if not self._rented:
            return fit + _LEAD[self._may_grow]
        places = (workers_on(Node(*size), allocation) for size in self._rented.largest_cluster())
        return max(sum(sorted(places, reverse=True)[: self._rented.config["max_workers"] + 1]), fit)

    def _most_on(self, allocation: Allocation, host: Host, is_beside_gpus: bool) -> float:
        from search.on_ray.nodes import ray_nodes

        if host.id not in self._present:
            self._present = ray_nodes()
        if (node := self._present.get(host.id)) is None:
            return math.inf
        node = replace(node, memory=host.memory)
        # In a cloud, --workers is a limit on cost, and says nothing of what one node holds.
        request = replace(self._request, workers=None) if self._rented else self._request
        return workers_in_memory(request, node, self._needs, allocation, is_beside_gpus)


def _tune_workers(
    setup: WorkerSetup, post: Post, capacity: Callable[[frozenset[str]], Capacity]
) -> AbstractContextManager[Workers]:
    from search.on_ray.mailbox import start_mailbox

    mailbox = start_mailbox()  # Its process starts while this one imports Tune.
    from search.on_ray.tune_run import TuneWorkers

    return TuneWorkers(mailbox, setup, post, capacity).running()
