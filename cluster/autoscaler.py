"""What Ray's autoscaler is starting, and why it cannot. It is read on the head, once Ray has been joined."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOGS = ("monitor.log", "monitor.out")
"""The autoscaler's own lines, and what the commands that set up workers print."""

_LASTING = re.compile(
    r"(?<!request)(?<!rate)limitexceeded|countexceeded|quota|unauthorized|authfailure|forbidden|invalid"
    r"|notfound|optin|pendingverification|blocked",
    re.IGNORECASE,
)
"""The codes of refusals that waiting does not mend, as it may a lack of capacity."""
_PERSISTS_SECONDS = 15
_FAILED_SET_UP = "(launch failed)"
_COMPLAINT = re.compile(r"episweep:|error|fail|not found|no such|no space|denied|×", re.IGNORECASE)
_RAYS_OWN_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True)
class Outlook:
    starting: int = 0
    """Nodes that exist and have yet to join."""
    refusals: tuple[str, ...] = ()
    is_hopeless: bool = False
    """No new node will come unless somebody acts."""


def logs_folder() -> Path:
    from ray._private.worker import global_worker

    return Path(global_worker.node.get_logs_dir_path())


class Autoscaler:
    """It tells only of what has happened since it was made."""

    def __init__(self, logs: Path) -> None:
        self._since = int(time.time())
        self._read_to = {logs / name: _size(logs / name) for name in LOGS}
        self._first_refused: dict[str, tuple[float, str]] = {}
        """When each code was first given, and its words then: later ones differ by zones and ids."""
        self._failed_set_ups = 0
        self._largest_wave = 1
        self._complaints: list[str] = []
        self._set_up_refusal = ""

    def outlook(self) -> Outlook:
        report = _report()
        starting, refusals, is_lasting = len(report.get("pending_nodes", ())), [], False
        for kind in report.get("node_availability_summary", {}).get("node_availabilities", {}).values():
            found, when = kind["unavailable_node_information"], kind["last_checked_timestamp"]
            if found and when >= self._since:
                words = f"the cloud refuses a worker: {found['category']}: {found['description']}"
                first, words = self._first_refused.setdefault(found["category"], (when, words))
                refusals.append(words)
                is_lasting |= bool(_LASTING.search(found["category"])) and when - first >= _PERSISTS_SECONDS
        self._read_logs()
        if self._failed_set_ups:
            refusals.append(self._set_up_refusal)
        # Each failed node is replaced at once, so this means that two whole waves have failed.
        self._largest_wave = max(self._largest_wave, starting)
        always_fails = self._failed_set_ups >= 2 * self._largest_wave
        return Outlook(starting, tuple(refusals), (is_lasting and not starting) or always_fails)

    def _read_logs(self) -> None:
        """Ray forgets a node whose set-up failed, and keeps the cause only here."""
        own, printed = map(self._new_lines, self._read_to)
        said = [line for line in printed if _COMPLAINT.search(line) and not _RAYS_OWN_LINE.match(line)]
        self._complaints = list(dict.fromkeys([*self._complaints, *said]))[-3:]
        failed = sum(_FAILED_SET_UP in line and "Terminating" in line for line in own)
        if failed and not self._failed_set_ups:
            cause = " ".join(self._complaints)[-600:] or "`ray monitor` shows why"
            self._set_up_refusal = f"a worker's set-up failed: {cause}"
        self._failed_set_ups += failed

    def _new_lines(self, path: Path) -> list[str]:
        if _size(path) <= self._read_to[path]:
            self._read_to[path] = _size(path)  # Ray rotates its logs.
            return []
        with path.open("rb") as file:
            file.seek(self._read_to[path])
            whole, end, _ = file.read().rpartition(b"\n")
        self._read_to[path] += len(whole + end)
        return [line.strip() for line in _COLOUR.sub("", whole.decode(errors="replace")).splitlines()]


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _report() -> dict[str, Any]:
    """Empty where no autoscaler runs, or Ray's second one, which `episweep cluster init` does not use."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.experimental.internal_kv import _internal_kv_get

    return dict(json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report") or {})
