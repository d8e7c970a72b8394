"""Asking every node what it has: `python -m cluster.onhead.probe WAIT [OUT]` prints a Survey as JSON."""

import os
import re
import socket
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import ray
from huggingface_hub import get_token
from packaging.utils import canonicalize_name
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster import install
from cluster.autoscaler import Autoscaler, logs_folder
from cluster.errors import ClusterError
from cluster.launch.file import LaunchFile
from cluster.limits import Scaling
from cluster.onhead.outputs import is_on_network_disk
from cluster.storage import Folder, is_uri
from cluster.survey import LIBRARIES, MARK, Survey, SurveyedNode

_ANSWER_TIME = 120
_NOTICE_TIME = 60
_TRACKERS = ("MLFLOW_", "WANDB_")
_KERNELS = """import torch
for device in range(max(torch.cuda.device_count(), 1)):
    ones = torch.ones(8, 8, device=f"cuda:{device}")
    (ones @ ones).sum().item()
"""
"""A build that lacks code for a card starts CUDA all the same, and fails only in a kernel."""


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
        test = subprocess.run([sys.executable, "-c", _KERNELS], capture_output=True, text=True, check=False)
        if test.returncode:
            problems.append(
                f"torch {installed.get('torch')} cannot use the GPUs: {_error_in(test.stderr)}; "
                "`episweep cluster init --torch-build` chooses another build"
            )
    return {
        "host": socket.gethostname(),
        "versions": {"episweep": install.fingerprint(), "python": install.python_version(), **versions},
        "problems": problems,
    }


def _error_in(traceback: str) -> str:
    """CUDA's errors end in lines of general advice."""
    lines = traceback.strip().splitlines() or ["it gave no cause"]
    return next((line for line in reversed(lines) if re.match(r"[\w.]+Error: ", line)), lines[-1])


def survey(wait: float, out: str | None) -> Survey:
    launch = LaunchFile.on_head()
    scaling = launch.scaling if launch else Scaling()
    expected = scaling.least_workers
    out = resolve(out) if out else None
    ray.init(address="auto", log_to_driver=False, logging_level="ERROR")
    refusals: tuple[str, ...] = ()
    if wait and (expected or not launch or launch.is_rented):
        expected = max(expected, 1)
        refusals = _wait_for_workers(expected, wait)
    return Survey(
        nodes=_ask_nodes(out),
        expected_workers=expected,
        refusals=refusals,
        has_hub_token=bool(get_token()),
        packages=tuple(
            sorted({canonicalize_name(each.name) for each in metadata.distributions() if each.name})
        ),
        variables=tuple(name for name, value in os.environ.items() if value and name.startswith(_TRACKERS)),
        scaling=scaling,
        launched=launch is not None,
        rented=launch is None or launch.is_rented,
        out=out,
        out_on_network_disk=out is not None and not is_uri(out) and is_on_network_disk(Path(out)),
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


def _wait_for_workers(count: int, seconds: float) -> tuple[str, ...]:
    """Gives the reasons why they did not come."""
    deadline, autoscaler = time.monotonic() + seconds, Autoscaler(logs_folder())
    request_resources(num_cpus=1)
    try:
        while len(_alive()) <= count:
            outlook = autoscaler.outlook()
            if outlook.is_hopeless or time.monotonic() >= deadline:
                return outlook.refusals
            time.sleep(1)
        return ()
    finally:
        request_resources(num_cpus=0)


def _ask_nodes(out: str | None) -> list[SurveyedNode]:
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
            SurveyedNode(
                address=node["NodeManagerAddress"],
                is_head=node["NodeID"] == here,
                cpus=resources.get("CPU", 0),
                gpus=resources.get("GPU", 0),
                **answer,
            )
        )
    return found


if __name__ == "__main__":
    print(MARK + survey(float(sys.argv[1]), next(iter(sys.argv[2:]), None)).model_dump_json())
