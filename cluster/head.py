"""A cluster's head, reached through ssh from a launch file, or at its dashboard's address."""

import base64
import shlex
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Self

from cluster.errors import ClusterError
from cluster.jobs import LARGEST_UPLOAD, Jobs, local_token
from cluster.launch.file import LaunchFile
from cluster.ssh import Ssh

DEFAULT_FILE = "cluster.yaml"


def head_path(path: str) -> str:
    """A path on the head as a shell word. Relative paths start at the home folder."""
    path = path.removeprefix("file://")
    if path.startswith("/"):
        return shlex.quote(path)
    return "~/" + shlex.quote("." if path == "~" else path.removeprefix("~/"))


class Head:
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
