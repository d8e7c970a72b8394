"""Starts a Ray for one run, which listens on loopback only, contacts nobody and leaves nothing behind."""

import logging
import os
import secrets
import shlex
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import psutil

from models.user_code.name_clashes import clashes_in
from search.errors import StudyError
from search.on_ray import janitor
from search.placement import machines

REAL_HOME = "EPISWEEP_REAL_HOME"

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # It would answer SIGTERM with a dump of the native stack.
}
# One for the life of the process: parts of Ray keep the first token that they see.
_TOKEN = secrets.token_hex(32)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _children_deaf_to_sigterm() -> Iterator[None]:
    """A job scheduler signals every process. If Ray's went first, the stopping driver would hang on them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _object_store_bytes() -> int | None:
    """Ray takes 30% of the machine's memory, and knows nothing of a job scheduler's limit."""
    ours = machines.memory()
    return int(0.3 * ours) if ours < psutil.virtual_memory().total / 2 else None


def _quoted_python() -> dict[str, str] | None:
    """Ray puts Python's path into a shell command as it is, so with a space in it no worker would start."""
    quoted = shlex.quote(sys.executable)
    return None if quoted == sys.executable else {"py_executable": quoted}


@contextmanager
def local_ray(
    cpus: int, gpus: int = 0, *, variables: Mapping[str, str] = {}, lean: bool = True
) -> Iterator[None]:
    """The GPUs are logical: Ray places trials on them whether or not they exist.

    Ray's processes get the `variables`. Without `lean`, Ray starts all that a plain `ray.init()` would, but
    for the dashboard.
    """
    # Short, because the paths of Ray's sockets may have no more than 107 bytes.
    parent = tempfile.gettempdir()
    folder = Path(tempfile.mkdtemp(prefix="es", dir=parent if len(parent) < 24 else "/tmp"))
    # Without this file in its HOME, Ray asks the cloud providers' metadata services where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    for_driver = _QUIET | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Makes 127.0.0.1 the node's address, on Linux too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
    }
    for_children = {
        "HOME": str(folder),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or site.getuserbase(),
        janitor.MARK: str(folder),
        "SPT_NOENV": "1",  # Or a worker's new title would overwrite the mark in its environment.
        "PL_DISABLE_FORK": "1",  # As Tune would set it: Lightning must not fork a worker.
        **variables,
    }
    with ExitStack() as stack:
        script = [sys.executable, "-P", janitor.__file__, str(folder)]
        with _children_deaf_to_sigterm():
            stack.enter_context(subprocess.Popen(script, stdin=subprocess.PIPE, start_new_session=True))
        stack.enter_context(environment(for_driver))
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        from search.on_ray.lean_ray import SYSTEM_CONFIG, lean_start

        # The process may have met a cluster's token before this, and may again after.
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False  # In case Ray was imported before the variable was set.
        stack.callback(ray.shutdown)
        # Ray puts the driver's folder first on its workers' path, where a user's `models.py` would win.
        with environment(for_children), chdir(folder), ExitStack() as starting:
            if lean:
                starting.enter_context(lean_start(bool(_quoted_python())))
                starting.enter_context(_children_deaf_to_sigterm())
            ray.init(
                "local",
                num_cpus=cpus,
                num_gpus=gpus,
                object_store_memory=_object_store_bytes(),
                runtime_env=_quoted_python(),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                job_config=ray.job_config.JobConfig(_py_driver_sys_path=[str(Path(__file__).parents[2])]),
                _temp_dir=str(folder),
                _system_config=dict(SYSTEM_CONFIG) if lean else None,
            )
        yield


@contextmanager
def _without_name_clashes() -> Iterator[None]:
    """Ray puts the script's folder first on its workers' path, if it is on this process's."""
    before = list(sys.path)
    sys.path[:] = [folder for folder in before if not clashes_in(Path(folder))]
    try:
        yield
    finally:
        sys.path[:] = before + [folder for folder in sys.path if folder not in before]


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Join a cluster that exists, from one of its nodes."""
    with environment(_QUIET), tempfile.TemporaryDirectory() as empty:
        import ray

        try:
            with chdir(empty), _without_name_clashes():
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            raise StudyError(
                f"cannot join a Ray cluster at {address}: {str(error).splitlines()[0]}\nFrom outside the "
                "cluster use its dashboard, as in --address http://HOST:8265, or `episweep cluster submit`"
            ) from error
        try:
            yield
        finally:
            ray.shutdown()
