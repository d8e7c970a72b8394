"""Asking every node what it has: `python -m cluster.onhead.probe WAIT [OUT]` prints a Survey as JSON."""

import platform
import socket
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster import install
from cluster.errors import ClusterError
from cluster.launch.file import LaunchFile
from cluster.limits import Scaling
from cluster.storage import Folder, is_uri
from cluster.survey import LIBRARIES, MARK, Node, Survey

_NETWORK_DISKS = ("nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "fuse.gcsfuse", "fuse.glusterfs")
_ANSWER_TIME = 120
_NOTICE_TIME = 60


def resolve(out: str) -> str:
    """A URI as it is, and a path from the home folder: a job's own folder is deleted after it."""
    return out if is_uri(out) else str(Path.home() / Path(out.removeprefix("file://")).expanduser())


def describe(out: str | None, has_gpus: bool) -> dict[str, Any]:
    """This node's versions, and what stops it from using its GPUs or the output."""
    installed = {found.name.lower(): found.version for found in metadata.distributions() if found.name}
    versions = {name: installed.get(name, "missing").partition("+")[0] for name in LIBRARIES}
    problems = []
    if out:
        try:
            Folder(out).check_writable()
        except ClusterError as error:
            problems.append(str(error))
    if has_gpus:
        test = subprocess.run(
            [sys.executable, "-c", "import torch; torch.cuda.init()"],
            capture_output=True,
            text=True,
            check=False,
        )
        if test.returncode:
            problems.append(f"torch cannot use the GPUs: {test.stderr.strip().rpartition(chr(10))[2]}")
    return {
        "host": socket.gethostname(),
        "versions": {"episweep": install.fingerprint(), "python": platform.python_version(), **versions},
        "problems": problems,
    }


def survey(wait: float, out: str | None) -> Survey:
    launch = LaunchFile.on_head()
    scaling = launch.scaling if launch else Scaling()
    expected = scaling.least_workers
    out = resolve(out) if out else None
    ray.init(address="auto", log_to_driver=False, logging_level="ERROR")
    if wait and (expected or not launch or launch.is_rented):
        expected = max(expected, 1)
        _wait_for_workers(expected, wait)
    return Survey(
        nodes=_ask_nodes(out),
        expected_workers=expected,
        scaling=scaling,
        launched=launch is not None,
        rented=launch is None or launch.is_rented,
        out=out,
        out_on_network_disk=out is not None and not is_uri(out) and _is_on_network_disk(Path(out)),
    )


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _has_left(node_id: str) -> bool:
    """Ray takes a while to miss a worker that was lost, as spot workers are. That is no fault."""
    deadline = time.monotonic() + _NOTICE_TIME
    while any(node["NodeID"] == node_id for node in _alive()):
        if time.monotonic() > deadline:
            return False
        time.sleep(1)
    return True


def _wait_for_workers(count: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    request_resources(num_cpus=1)
    try:
        while len(_alive()) <= count and time.monotonic() < deadline:
            time.sleep(1)
    finally:
        request_resources(num_cpus=0)


def _ask_nodes(out: str | None) -> list[Node]:
    here = ray.get_runtime_context().get_node_id()
    nodes = sorted(_alive(), key=lambda node: node["NodeID"] != here)
    # Ray hides no GPU from a task that asks for none. Only a bucket is written to by the workers.
    ask = ray.remote(num_cpus=0, max_retries=0)(describe)
    asked = {
        node["NodeID"]: ask.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(out if out and is_uri(out) else None, "GPU" in node["Resources"])
        for node in nodes[1:]
    }
    deadline = time.monotonic() + _ANSWER_TIME
    found = []
    for node in nodes:
        resources = node["Resources"]
        if node["NodeID"] == here:
            answer = describe(out, "GPU" in resources)
        else:
            try:
                answer = ray.get(asked[node["NodeID"]], timeout=max(deadline - time.monotonic(), 1))
            except ray.exceptions.RayError as error:
                if _has_left(node["NodeID"]):
                    continue
                said = str(error).strip().rpartition("\n")[2]
                answer = {"host": node["NodeManagerHostname"], "problems": [f"it does not answer: {said}"]}
        found.append(
            Node(
                address=node["NodeManagerAddress"],
                is_head=node["NodeID"] == here,
                cpus=resources.get("CPU", 0),
                gpus=resources.get("GPU", 0),
                **answer,
            )
        )
    return found


def _is_on_network_disk(path: Path) -> bool:
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(mount.mountpoint)
    ]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype.startswith(_NETWORK_DISKS)


if __name__ == "__main__":
    print(MARK + survey(float(sys.argv[1]), next(iter(sys.argv[2:]), None)).model_dump_json())
