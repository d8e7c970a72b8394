"""Taking the cluster down from its own head: `python -m cluster.onhead.takedown JOB FOLDER LOG_NAME`."""

import subprocess
import sys
import time
from pathlib import Path, PurePosixPath

from cluster import autoscaler
from cluster.errors import ClusterError
from cluster.launch.file import ON_HEAD, LaunchFile
from cluster.onhead.busy import local_jobs
from cluster.storage import Folder

ONLY_LOGS = "only-logs"
"""As a last argument: save the logs, for a head that may take itself down later."""

_ATTEMPTS = 5
_PAUSE = 5
"""Seconds. It also lets someone who follows the log see its end."""
_RAYS_LOGS = Path("/tmp/ray/session_latest/logs")
_KEPT_BYTES = 2 << 20


def start_apart(program: str, *arguments: str) -> None:
    """Run a module of this package in a session of its own: stopping Ray ends every job's processes."""
    home = ON_HEAD.expanduser().parent
    with (home / f"episweep-{program}.log").open("a") as output:
        subprocess.Popen(
            [sys.executable, "-P", "-m", f"cluster.onhead.{program}", *arguments],
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def take_down() -> None:
    # The autoscaler would otherwise replace the workers.
    subprocess.run(["ray", "stop"], check=False)
    launch = LaunchFile.read(ON_HEAD)
    if launch.is_rented:
        end_machines(launch)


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


def _autoscalers_log() -> bytes:
    files = [path for name in autoscaler.LOGS if (path := _RAYS_LOGS / name).is_file()]
    return b"".join(f"==> {path.name} <==\n".encode() + path.read_bytes()[-_KEPT_BYTES:] for path in files)


def main(job_id: str, folder: str, log_name: str, mode: str = "") -> None:
    jobs, others = local_jobs(), []
    try:
        jobs.wait(job_id, 30)
        time.sleep(_PAUSE)
        others = [job.id for job in jobs.all(drivers=True) if job.is_active and job.id != job_id]
        Folder(folder).write(log_name, jobs.logs(job_id).encode())
        Folder(folder).write(str(PurePosixPath(log_name).with_suffix(".autoscaler.log")), _autoscalers_log())
    except ClusterError as error:
        print(f"the log is not saved: {error}", flush=True)
    if others:
        print(f"the cluster stays up for {', '.join(others)}")
    elif mode != ONLY_LOGS:
        take_down()


if __name__ == "__main__":
    main(*sys.argv[1:])
