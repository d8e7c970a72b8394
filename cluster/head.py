"""A cluster's head, reached through ssh from a launch file, or at its dashboard's address."""

import base64
import copy
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import IO, Self

from cluster.errors import ClusterError
from cluster.jobs import DASHBOARD_PORT, LARGEST_UPLOAD, Jobs, local_token
from cluster.launch.file import LaunchFile

DEFAULT_FILE = "cluster.yaml"
_SSH_FAILED = 255
_TOKEN_MARK = "episweep-token:"
_SSH_OPTIONS = {
    "BatchMode": "yes",
    "ConnectTimeout": "30",
    "ControlPath": "none",
    "ExitOnForwardFailure": "yes",
    "IdentitiesOnly": "yes",
    "LogLevel": "ERROR",
    "ServerAliveInterval": "15",
    "StrictHostKeyChecking": "accept-new",
}


def head_path(path: str) -> str:
    """A path on the head as a shell word. Relative paths start at the home folder."""
    path = path.removeprefix("file://")
    if path.startswith("/"):
        return shlex.quote(path)
    return "~/" + shlex.quote("." if path == "~" else path.removeprefix("~/"))


class HeadNode:
    """A context manager. The tunnel opens when `jobs` is first used, so files need no running Ray."""

    def __init__(self, cluster: str | Path | None = None, address: str | None = None) -> None:
        if cluster and address:
            raise ClusterError("give a launch file or --address, not both")
        if address and (not address.startswith(("http://", "https://")) or "@" in address):
            raise ClusterError("--address must be the dashboard's, such as http://127.0.0.1:8265")
        self._address = address or ""
        self.launch = None if address else LaunchFile.read(cluster or DEFAULT_FILE)
        self._ssh = Ssh(self.launch) if self.launch else None
        self._open = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @property
    def option(self) -> str:
        """How to name this cluster to another command."""
        if self.launch:
            return f"--cluster {shlex.quote(str(self.launch.path))}"
        return f"--address {shlex.quote(self._address)}"

    @cached_property
    def jobs(self) -> Jobs:
        if self._ssh and self.launch:
            address, token = self._open.enter_context(self._ssh.tunnel())
            jobs = Jobs(
                address, token, f"Ray does not answer on the head; `ray up {self.launch.path}` starts it"
            )
        else:
            jobs = Jobs(self._address, local_token(), f"no Ray dashboard answers at {self._address}")
        self._open.callback(jobs.close)
        return jobs

    def run(self, command: str) -> bytes:
        """The output of a shell command on the head."""
        if self._ssh:
            return self._ssh.run(command)
        # A job's only channel back is its log, which holds text.
        script = f"set -o pipefail; ({command}) | base64"
        return base64.b64decode(self.jobs.output(f"exec bash -c {shlex.quote(script)}", 600))

    def send(self, archive: Path) -> tuple[dict[str, str], str]:
        """Make a zip file's content a job's folder: its `runtime_env`, and the start of its command."""
        size = archive.stat().st_size
        if size <= LARGEST_UPLOAD:
            return {"working_dir": self.jobs.upload(archive)}, ""
        if not self._ssh:
            raise ClusterError(
                f"the study's files take {size >> 20} MB, and the jobs API takes {LARGEST_UPLOAD >> 20}; "
                "use hub names for the large ones, or copy them to the head and `episweep run` there"
            )
        folder = head_path(f".episweep/bundles/{archive.stem}")
        with archive.open("rb") as content:
            self._ssh.run(f"mkdir -p {folder} && cat > {folder}/.zip", content)
        return {}, f"cd {folder} && python -m zipfile -e .zip . && rm .zip && "


class Ssh:
    def __init__(self, launch: LaunchFile) -> None:
        self._launch = launch
        provider, auth = launch.config["provider"], launch.config.get("auth", {})
        options = dict(_SSH_OPTIONS)
        if "head_ip" in provider:
            self.host = provider.get("external_head_ip", provider["head_ip"])
        else:
            # Clouds reuse addresses, so the host's key is remembered by the machine's id.
            options["HostKeyAlias"], self.host, auth = _find_head(launch)
            if auth.get("ssh_proxy_use_node_id"):
                self.host = options["HostKeyAlias"]
        for option, key in (("User", "ssh_user"), ("ProxyCommand", "ssh_proxy_command")):
            if auth.get(key):
                options[option] = auth[key]
        self._command = ["ssh", "-T", *(f"-o{name}={value}" for name, value in options.items())]
        if "ssh_private_key" in auth:
            self._command += ["-i", str(Path(auth["ssh_private_key"]).expanduser())]

    def run(self, command: str, stdin: IO[bytes] | None = None) -> bytes:
        """The output of a shell command on the head, run from the home folder."""
        process = self._start([], command, stdin or subprocess.DEVNULL, subprocess.PIPE)
        output, errors = process.communicate()
        if process.returncode:
            raise self._failure(process.returncode, errors)
        return output

    @contextmanager
    def tunnel(self) -> Iterator[tuple[str, str]]:
        """The dashboard's address on this machine's loopback, and the cluster's token."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # The last `cat` waits for this process, so the tunnel closes even when it is killed.
        command = f"echo; echo {_TOKEN_MARK}$(cat ~/.ray/auth_token 2>/dev/null); exec cat"
        forward = ["-L", f"127.0.0.1:{port}:127.0.0.1:{DASHBOARD_PORT}"]
        with (
            tempfile.TemporaryFile() as errors,
            self._start(forward, command, subprocess.PIPE, errors) as process,
        ):
            try:
                lines = (line.decode(errors="replace").strip() for line in process.stdout or ())
                found = next((line for line in lines if line.startswith(_TOKEN_MARK)), None)
                if found is None:
                    status = process.wait()
                    errors.seek(0)
                    raise self._failure(status, errors.read())
                yield f"http://127.0.0.1:{port}", found.removeprefix(_TOKEN_MARK)
            finally:
                process.terminate()

    def _start(
        self, options: list[str], command: str, stdin: int | IO[bytes], stderr: int | IO[bytes]
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [*self._command, *options, "--", self.host, command],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        except FileNotFoundError:
            raise ClusterError("`ssh` is not installed; `ray up` needs it too") from None

    def _failure(self, status: int, errors: bytes) -> ClusterError:
        said = errors.decode(errors="replace").strip()[-2000:]
        if status != _SSH_FAILED:
            return ClusterError(f"on the head, {self.host}: {said}")
        hint = " Is this machine within the file's ssh_from?" if self._launch.is_rented else ""
        return ClusterError(f"cannot reach the head, {self.host}, over ssh: {said}{hint}")


def _find_head(launch: LaunchFile) -> tuple[str, str, dict[str, str]]:
    """The id and address of a cloud's head, and the login that `ray up` chose for it."""
    from ray.autoscaler.sdk import bootstrap_config

    launch.require_sdk()
    try:
        with redirect_stdout(sys.stderr):
            heads = launch.machines("head")
            if not heads:
                raise ClusterError(f"the cluster is not up; start it with `ray up {launch.path}`")
            settings, provider = launch.config["provider"], launch.provider()
            inside = settings.get("use_internal_ips") and not settings.get("use_external_head_ip")
            address = (provider.internal_ip if inside else provider.external_ip)(heads[0])
            return heads[0], address, bootstrap_config(copy.deepcopy(launch.config))["auth"]
    except ClusterError:
        raise
    except Exception as error:  # Each cloud's client has errors of its own.
        raise ClusterError(f"cannot ask {launch.kind} for the head of {launch.path}: {error}") from error
