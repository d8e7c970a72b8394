"""An actor on the driver's node that carries messages between the driver and the workers.

Ray lets nobody call the driver, and a worker's own actor is taken up by Tune. So both sides wait here,
and waiting costs nothing. Messages stay bytes, which spares this process the import of Tune.
"""

import asyncio
from collections import defaultdict
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_MOST_WORKERS = 100_000


def start_mailbox() -> Any:
    node = ray.get_runtime_context().get_node_id()
    return (
        ray.remote(Mailbox)
        .options(
            num_cpus=0,  # A head node may have none to give.
            enable_task_events=False,  # Noting each call for the dashboard costs a third of its time.
            max_concurrency=_MOST_WORKERS,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        )
        .remote()
    )


class Mailbox:
    def __init__(self) -> None:
        self._for_driver: asyncio.Queue[bytes] = asyncio.Queue()
        self._for_worker: dict[int, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    async def exchange(self, worker: int, message: bytes) -> Any:
        """A worker leaves its message, and waits for its next job. None ends it."""
        self._for_driver.put_nowait(message)
        return await self._for_worker[worker].get()

    async def leave(self, message: bytes) -> None:
        self._for_driver.put_nowait(message)

    async def send(self, jobs: dict[int, Any]) -> None:
        for worker, job in jobs.items():
            self._for_worker[worker].put_nowait(job)

    async def receive(self) -> list[bytes]:
        """The driver waits for a message, and takes all that there are."""
        messages = [await self._for_driver.get()]
        return messages + [self._for_driver.get_nowait() for _ in range(self._for_driver.qsize())]
