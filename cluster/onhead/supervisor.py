"""Running a job's command within its limits, whether or not the laptop is still there."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

from cluster.launch.file import LaunchFile
from cluster.limits import GRACE, JobLimits, Meter, Scaling
from cluster.onhead.busy import marking_busy
from cluster.onhead.takedown import ONLY_LOGS, start_apart

POLL = 5.0


def supervise(command: Sequence[str], limits: JobLimits, job_id: str, log: tuple[str, str]) -> int:
    """Return the job's exit code. `log` is a folder and a name in it, to keep the log past a takedown."""
    launch = LaunchFile.on_head()
    scaling = launch.scaling if launch else Scaling()
    meter = Meter(limits, scaling)
    count_workers = _worker_counter(launch, scaling.most_workers) if limits.worker_price else lambda: 0
    stopped_by_user = threading.Event()
    # Ray signals every process of a job that is stopped, so the command has had its own.
    signal.signal(signal.SIGTERM, lambda *_: stopped_by_user.set())
    try:
        with marking_busy() if launch else nullcontext():
            return run_within(command, meter, count_workers)
    finally:
        if limits.worker_price:
            _say(f"the nodes cost about {meter.spent:.2f} during this job")
        if limits.down and stopped_by_user.is_set():
            _say("stopped on request, so the cluster stays up")
        if limits.down and not stopped_by_user.is_set():
            _say("taking the cluster down")
            start_apart("takedown", job_id, *log)
        elif launch and launch.idle_head_minutes:
            start_apart("takedown", job_id, *log, ONLY_LOGS)


def run_within(command: Sequence[str], meter: Meter, count_workers: Callable[[], int]) -> int:
    """The command's exit code, or 1 when a limit or a signal ended it."""
    start = time.monotonic()
    workers = _Watched(count_workers)
    with subprocess.Popen(command) as process:
        while not (reason := meter.read(time.monotonic() - start, workers.latest)):
            with suppress(subprocess.TimeoutExpired):
                code = process.wait(1)
                meter.read(time.monotonic() - start, workers.latest)
                return code if code >= 0 else 1
        _say(f"stopping, because {reason}")
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        process.kill()
        meter.read(time.monotonic() - start, workers.latest)
        return 1


class _Watched:
    """A count kept fresh by a thread, so that a cloud which is slow to answer cannot hold up a deadline."""

    def __init__(self, count: Callable[[], int]) -> None:
        self.latest = 0
        threading.Thread(target=self._watch, args=(count,), daemon=True).start()

    def _watch(self, count: Callable[[], int]) -> None:
        while True:
            self.latest = count()
            time.sleep(POLL)


def _worker_counter(launch: LaunchFile | None, most: int) -> Callable[[], int]:
    """A cloud charges for a node long before it joins Ray, so the cloud is asked where there is one."""
    # A provider would otherwise remark on each question, in the study's log.
    logging.getLogger("ray.autoscaler").setLevel(logging.WARNING)

    def count() -> int:
        nonlocal most
        try:
            workers = len(launch.machines("worker")) if launch else _workers_in_ray()
        except Exception as error:  # Each cloud's client has errors of its own.
            _say(f"cannot count the workers, and assuming {most}: {error}")
            return most
        most = max(most, workers)
        return workers

    return count


def _workers_in_ray() -> int:
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    nodes = GcsClient(address=os.environ["RAY_ADDRESS"]).get_all_node_info(timeout=30).values()
    return sum(node.state == node.ALIVE and not node.is_head_node for node in nodes)


def _say(message: str) -> None:
    print(f"episweep: {message}", file=sys.stderr, flush=True)
