"""Leaves out the parts of Ray that a run on one machine does not use. They cost seconds at every start.

Ray has no switches for most of them, so this reaches into its private modules, for the pinned release.
"""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, ray_constants, services, utils

SYSTEM_CONFIG = {
    "enable_worker_prestart": True,
    "prestart_worker_first_driver": False,
    "idle_worker_killing_time_threshold_ms": 60_000,  # Or those that started ahead end before Tune asks.
    "enable_metrics_collection": False,
    "preload_python_modules": ["episweep._worker", "search.on_ray.preload"],
}
_NO_AGENT = {
    # The agent serves the dashboard, and Ray waits for it. Its stand-in must take any flags, and never end.
    "--dashboard_agent_command": 'sh -c "exec sleep 2000000000" agent',
    "--dashboard_agent_listen_port": -1,
    "--metrics-agent-port": -1,
    "--metrics_export_port": -1,
}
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


@contextmanager
def lean_start(ahead: int) -> Iterator[None]:
    """For the call of `ray.init`. So many workers' processes start `ahead`, together with the node."""
    start, flags = services.start_ray_process, _NO_AGENT | {"--num_prestart_python_workers": ahead}

    def start_process(command: list[str], kind: str, **options: Any) -> Any:
        if kind == ray_constants.PROCESS_TYPE_RAYLET:  # Of a flag that stands twice, the last counts.
            command = [*command, *(f"{flag}={value}" for flag, value in flags.items())]
        return start(command, kind, **options)

    with (
        patch.object(node, "Node", _LeanNode),
        patch.object(services, "start_ray_process", start_process),
        patch.object(utils, "get_dashboard_dependency_error", ImportError),  # Looking takes 0.2 s.
    ):
        yield


def in_started_processes() -> AbstractContextManager[object]:
    """Tune's actors take the processes that started ahead, which an environment of their own would forbid."""
    from ray.tune.execution.class_cache import _ActorClassCache

    return patch.object(_ActorClassCache, "get", staticmethod(cache(ray.remote)))
