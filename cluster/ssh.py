"""Reaching the head of a launch file's cluster over ssh."""

import copy
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import IO

from cluster.errors import ClusterError
from cluster.launch.file import LaunchFile

DASHBOARD_PORT = 8265
_SSH_FAILED = 255
_TOKEN_MARK = "episweep-token:"
_OPTIONS = {
    "BatchMode": "yes",
    "ConnectTimeout": "30",
    "ControlPath": "none",
    "ExitOnForwardFailure": "yes",
    "IdentitiesOnly": "yes",
    "LogLevel": "ERROR",
    "ServerAliveInterval": "15",
    "StrictHostKeyChecking": "accept-new",
}


class Ssh:
    def __init__(self, launch: LaunchFile) -> None:
        self._launch = launch
        provider, auth = launch.config["provider"], launch.config.get("auth", {})
        options = dict(_OPTIONS)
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
