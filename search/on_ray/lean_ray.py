"""Leaves out the parts of Ray that a run on one machine does not use. They cost seconds at every start.

Ray has no switches for most of them, so this reaches into its private modules, for the pinned release.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray._private import node, utils

SYSTEM_CONFIG = {
    # Tune's actors have an environment of their own, so they can never take a worker that was started ahead.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "enable_metrics_collection": False,
    "preload_python_modules": ["episweep._worker", "search.on_ray.preload"],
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
def lean_start() -> Iterator[None]:
    """For the call of `ray.init`. The node's agent then runs as it does where Ray has no dashboard."""
    originals = node.Node, utils.get_dashboard_dependency_error
    node.Node, utils.get_dashboard_dependency_error = _LeanNode, ImportError
    try:
        yield
    finally:
        node.Node, utils.get_dashboard_dependency_error = originals
