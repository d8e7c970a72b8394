"""Leaves out the parts of Ray that a run on one machine does not use. They cost seconds at every start.

Ray has no switches for most of them, so this reaches into its private modules, for the pinned release.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ray._private import node, ray_constants, services, utils, worker

SYSTEM_CONFIG = {
    # Ray would start a process for each core.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "enable_metrics_collection": False,
    "preload_python_modules": ["episweep._worker"],
}
_STAND_IN = 'sh -c "exec sleep 2000000000" agent'
"""For an agent, which Ray would wait for. It must take any flags, and never end."""
_NO_DASHBOARD_AGENT = (
    f"--dashboard_agent_command={_STAND_IN}",
    "--dashboard_agent_listen_port=-1",
    "--metrics-agent-port=-1",
    "--metrics_export_port=-1",
)
_NO_ENVIRONMENT_AGENT = (f"--runtime_env_agent_command={_STAND_IN}", "--runtime_env_agent_port=-1")
_USUAL_START_SECONDS = 5.0


class _LeanNode(node.Node):
    def start_ray_processes(self) -> None:
        """Ray itself looks only once a second whether the node is up. If it never is, Ray says why."""
        super().start_ray_processes()
        deadline = time.monotonic() + _USUAL_START_SECONDS
        while time.monotonic() < deadline and not self.get_gcs_client().get_all_node_info():
            time.sleep(0.02)

    def start_monitor(self) -> None:
        """There is nothing to scale."""

    def start_api_server(self, **options: Any) -> None:
        """With no dashboard, it only gathers usage statistics."""

    def start_log_monitor(self) -> None:
        """Workers' errors come back in their reports."""

    def kill_all_processes(self, **options: Any) -> None:
        """They hold nothing worth waiting for: the records are the only state."""
        super().kill_all_processes(**options | {"allow_graceful": False})


def is_lean() -> bool:
    """Whether the Ray that this process has joined is one that it started so."""
    return isinstance(worker._global_node, _LeanNode)


@contextmanager
def lean_start(has_environment: bool) -> Iterator[None]:
    """For the call of `ray.init`. Only a job that `has_environment` of its own needs the agent for those."""
    start = services.start_ray_process
    flags = _NO_DASHBOARD_AGENT + (() if has_environment else _NO_ENVIRONMENT_AGENT)

    def start_process(command: list[str], kind: str, **options: Any) -> Any:
        if kind == ray_constants.PROCESS_TYPE_RAYLET:  # Of a flag that stands twice, the last counts.
            command = [*command, *flags]
        return start(command, kind, **options)

    with (
        patch.object(node, "Node", _LeanNode),
        patch.object(services, "start_ray_process", start_process),
        patch.object(utils, "get_dashboard_dependency_error", ImportError),  # Looking takes 0.2 s.
    ):
        yield
