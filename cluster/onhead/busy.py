"""Whether a job runs here: `python -m cluster.onhead.busy` then exits with 0, and `ray up` spares Ray."""

import sys

from cluster.errors import ClusterError
from cluster.jobs import Job, Jobs, local_token
from cluster.ssh import DASHBOARD_PORT


def local_jobs() -> Jobs:
    return Jobs(f"http://127.0.0.1:{DASHBOARD_PORT}", local_token(), "Ray does not answer")


def known_jobs() -> list[Job]:
    """With programs that joined Ray by themselves. There are none while Ray is down."""
    try:
        return local_jobs().all(drivers=True)
    except ClusterError:
        return []


if __name__ == "__main__":
    if running := [job.id for job in known_jobs() if job.is_active]:
        print(f"episweep: Ray is not restarted, because a job is running: {', '.join(running)}")
    sys.exit(not running)
