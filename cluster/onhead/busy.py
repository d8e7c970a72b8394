"""Whether a job runs here: `python -m cluster.onhead.busy` then exits with 0, and `ray up` spares Ray."""

import fcntl
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from cluster.errors import ClusterError
from cluster.jobs import DASHBOARD_PORT, Job, Jobs, local_token


def local_jobs() -> Jobs:
    return Jobs(f"http://127.0.0.1:{DASHBOARD_PORT}", local_token(), "Ray does not answer")


def known_jobs() -> list[Job]:
    """With programs that joined Ray by themselves. There are none while Ray does not answer."""
    try:
        return local_jobs().all(drivers=True)
    except ClusterError:
        return []


@contextmanager
def marking_busy() -> Iterator[None]:
    """For when Ray will not tell, as after a `ray up` from another laptop has replaced the token."""
    with _mark() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_marked_busy() -> bool:
    with _mark() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _mark() -> TextIO:
    """Machines may share a home folder."""
    path = Path.home() / ".episweep" / f"busy-{socket.gethostname()}.lock"
    path.parent.mkdir(exist_ok=True)
    return path.open("a+")


if __name__ == "__main__":
    if is_busy := is_marked_busy() or any(job.is_active for job in known_jobs()):
        print("episweep: Ray is not restarted, because a job is running")
    sys.exit(not is_busy)
