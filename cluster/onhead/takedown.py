"""Taking the cluster down from its own head: `python -m cluster.onhead.takedown JOB FOLDER LOG_NAME`."""

import subprocess
import sys
import time

from cluster.errors import ClusterError
from cluster.jobs import Jobs, local_token
from cluster.launch.file import ON_HEAD, LaunchFile
from cluster.ssh import DASHBOARD_PORT
from cluster.storage import Folder

_ATTEMPTS = 5
_PAUSE = 5
"""Seconds. It also lets someone who follows the log see its end."""


def end_machines(launch: LaunchFile) -> None:
    """The workers go first: `ray down` starts with the head, which here would end this program."""
    for kind in ("worker", "head"):
        for _ in range(_ATTEMPTS):
            try:
                if not (machines := launch.machines(kind)):
                    break
                provider = launch.provider()
                provider.non_terminated_nodes({})  # It ends only the machines that it has listed.
                provider.terminate_nodes(machines)
            except Exception as error:  # Each cloud's client has errors of its own.
                print(f"cannot end the {kind} nodes: {error}", flush=True)
                time.sleep(_PAUSE)


def main(job_id: str, folder: str, log_name: str) -> None:
    jobs = Jobs(f"http://127.0.0.1:{DASHBOARD_PORT}", local_token(), "Ray does not answer")
    try:
        jobs.wait(job_id, 30)
        time.sleep(_PAUSE)
        if others := [job.id for job in jobs.all() if job.is_active and job.id != job_id]:
            print(f"the cluster stays up for {', '.join(others)}")
            return
        Folder(folder).write(log_name, jobs.logs(job_id).encode())
    except ClusterError as error:
        print(f"the log is not saved: {error}", flush=True)
    # The autoscaler would otherwise replace the workers.
    subprocess.run(["ray", "stop"], check=False)
    launch = LaunchFile.read(ON_HEAD)
    if launch.is_rented:
        end_machines(launch)


if __name__ == "__main__":
    main(*sys.argv[1:])
