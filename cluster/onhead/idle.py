"""Taking down a rented cluster that has no job. `python -m cluster.onhead.idle` starts the watch."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cluster.launch.file import ON_HEAD, LaunchFile
from cluster.onhead import takedown
from cluster.onhead.busy import is_marked_busy, known_jobs
from cluster.onhead.outputs import only_copies

_POLL = 15.0
_LOCK = Path("~/.episweep/idle.lock")


class Watch:
    def __init__(self) -> None:
        self._last_used = time.time()

    def reason_to_stay(self) -> str | None:
        """The launch file is read each time, since `ray up` may have brought a new one."""
        minutes, now, jobs = LaunchFile.read(ON_HEAD).idle_head_minutes, time.time(), known_jobs()
        used = [now if job.is_active else job.ended or 0 for job in jobs]
        if is_marked_busy():
            used.append(now)
        self._last_used = max(self._last_used, ON_HEAD.expanduser().stat().st_ctime, *used)
        if not minutes:
            return "idle_head_minutes is 0"
        if now - self._last_used < 60 * minutes:
            return f"it has been used within {minutes:g} minutes"
        if held := only_copies():
            return f"it holds the only copy of {', '.join(held)}"
        return None


def _watch() -> None:
    watch, said = Watch(), None
    while True:
        try:
            reason = watch.reason_to_stay()
        except Exception as error:  # Whatever it is, the watch must outlive it.
            reason = f"of an error: {error}"
        if reason != said:
            print(time.ctime(), f"the head stays up, because {reason}" if reason else "idle", flush=True)
        if not (said := reason):
            takedown.take_down()  # If the cloud refuses, it is tried again.
        time.sleep(_POLL)


if __name__ == "__main__":
    if sys.argv[1:] == ["watch"]:
        with suppress(Timeout), FileLock(_LOCK.expanduser(), timeout=0):
            _watch()
    else:
        ON_HEAD.expanduser().touch()  # For a watch that runs already, this `ray up` counts as use.
        takedown.start_apart("idle", "watch")
