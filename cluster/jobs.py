"""Ray's jobs API, spoken over HTTP.

Ray's own client lets RAY_ADDRESS overrule the address that it is given, and never times out.
"""

import asyncio
import hashlib
import os
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from cluster.errors import ClusterError

DASHBOARD_PORT = 8265
LARGEST_UPLOAD = 95 << 20
"""The dashboard refuses a request of over 100 MiB."""
_TIMEOUTS = (15, 300)


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    """`pending`, `running`, `succeeded`, `failed` or `stopped`."""
    started: float
    ended: float | None
    exit_code: int | None
    message: str
    metadata: Mapping[str, str]

    @property
    def is_active(self) -> bool:
        return self.state in ("pending", "running")


def local_token() -> str:
    """This machine's token, looked for where Ray looks. Empty when there is none."""
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", "~/.ray/auth_token")).expanduser()
    return (os.environ.get("RAY_AUTH_TOKEN") or (file.read_text() if file.is_file() else "")).strip()


class Jobs:
    def __init__(self, address: str, token: str, unreachable: str) -> None:
        """`unreachable` is what to tell the user when nothing answers."""
        self._address = address.rstrip("/")
        self._unreachable = unreachable
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._session = requests.Session()
        # A proxy from the environment cannot reach this machine's loopback, and must not see the token.
        self._session.trust_env = urlsplit(address).hostname not in ("127.0.0.1", "localhost")

    def close(self) -> None:
        self._session.close()

    def upload(self, archive: Path) -> str:
        """Send a zip file, and return the URI that names it as a job's `working_dir`."""
        content = archive.read_bytes()
        name = f"_ray_pkg_{hashlib.sha256(content).hexdigest()[:32]}.zip"
        self._request("PUT", f"packages/gcs/{name}", data=content)
        return f"gcs://{name}"

    def submit(
        self, job_id: str, command: str, runtime_env: Mapping[str, Any], metadata: Mapping[str, str]
    ) -> None:
        """Start a shell command on the head."""
        request = {"submission_id": job_id, "entrypoint": command, "metadata": metadata}
        self._request("POST", "jobs/", json={**request, "runtime_env": runtime_env})

    def all(self, drivers: bool = False) -> list[Job]:
        """The submitted jobs, oldest first. With `drivers`, also programs that joined Ray by themselves."""
        found = [_job(each) for each in self._request("GET", "jobs/") if drivers or each.get("submission_id")]
        return sorted(found, key=lambda job: job.started)

    def get(self, job_id: str) -> Job:
        return _job(self._request("GET", f"jobs/{quote(job_id)}"))

    def logs(self, job_id: str) -> str:
        return str(self._request("GET", f"jobs/{quote(job_id)}/logs")["logs"])

    def stop(self, job_id: str) -> None:
        self._request("POST", f"jobs/{quote(job_id)}/stop")

    def wait(self, job_id: str, seconds: float) -> Job:
        """The job once it has ended, or as it is when the time is up."""
        deadline = time.monotonic() + seconds
        while (job := self.get(job_id)).is_active and time.monotonic() < deadline:
            time.sleep(0.5)
        return job

    def follow(self, job_id: str, write: Callable[[str], object]) -> Job:
        """Pass on the job's log, from its start, until the job ends."""
        import aiohttp

        async def tail() -> None:
            url = f"{self._address}/api/jobs/{quote(job_id)}/logs/tail"
            async with (
                aiohttp.ClientSession(headers=self._headers, trust_env=self._session.trust_env) as session,
                session.ws_connect(url, max_msg_size=0) as messages,
            ):
                async for message in messages:
                    if message.type == aiohttp.WSMsgType.TEXT:
                        write(message.data)

        lost = f"lost the connection to {job_id}, which does not depend on it"
        try:
            asyncio.run(tail())
            job = self.wait(job_id, 10)
        except (aiohttp.ClientError, ClusterError) as error:
            raise ClusterError(f"{lost}: {error}") from error
        if job.is_active:
            raise ClusterError(lost)
        return job

    def output(self, command: str, seconds: float, environment: Mapping[str, str] | None = None) -> str:
        """Run a short shell command on the head, return what it printed, and leave no job behind."""
        mark = uuid.uuid4().hex
        job_id = f"episweep-errand-{mark[:12]}"
        entrypoint = f"echo {mark}; {command}"
        self.submit(job_id, entrypoint, {"env_vars": dict(environment or {})}, {})
        job = self.wait(job_id, seconds)
        if job.is_active:
            self.stop(job_id)
            raise ClusterError(f"the head did not answer within {seconds:g} seconds")
        # Ray writes this line once the command has started, so it may land in the middle of the output.
        log = self.logs(job_id).replace(f"Running entrypoint for job {job_id}: {entrypoint}\n", "")
        printed = log.rpartition(f"{mark}\n")[2]
        self._request("DELETE", f"jobs/{job_id}")
        if job.state != "succeeded":
            raise ClusterError(f"on the head: {printed.strip()[-2000:] or job.message}")
        return printed

    def _request(self, method: str, path: str, **body: Any) -> Any:
        try:
            response = self._session.request(
                method, f"{self._address}/api/{path}", headers=self._headers, timeout=_TIMEOUTS, **body
            )
        except requests.RequestException as error:
            raise ClusterError(self._unreachable) from error
        if response.status_code in (401, 403):
            raise ClusterError("the cluster refused the token; put the cluster's own in RAY_AUTH_TOKEN")
        if not response.ok:
            raise ClusterError(
                f"the jobs API answered {response.status_code}: {response.text.strip()[-500:]}"
            )
        try:
            return response.json() if response.content else None
        except ValueError:
            raise ClusterError(f"what answers at {self._address} is not Ray's dashboard") from None


def _job(fields: dict[str, Any]) -> Job:
    return Job(
        id=fields.get("submission_id") or fields["job_id"],
        state=fields["status"].lower(),
        started=(fields.get("start_time") or 0) / 1000,
        ended=fields["end_time"] / 1000 if fields.get("end_time") else None,
        exit_code=fields.get("driver_exit_code"),
        message=fields.get("message") or "",
        metadata=fields.get("metadata") or {},
    )
