"""A built-in tracker, in a process of its own.

There its client can be stopped when it hangs, takes no time from the driver's loop, has no terminal to print
on or to ask, and never meets a run that the user has open in the same library.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, cast

from cluster.storage import Folder
from search.tracking.declared import CHOICES, CLIENTS
from search.tracking.record import Tracker, TrackerError, TrialRecord, cause_of

_EXIT_SECONDS = 5.0


class InOwnProcess(Tracker):
    """The process starts with the first call, and again with the next if it has died."""

    def __init__(self, name: str, folder: Folder, study: str) -> None:
        name, _, choice = name.partition(":")
        client, self._stages = CLIENTS[name], CHOICES[choice]
        self._tracker = (name, str(folder), study)
        self._folder = Path.cwd()
        self._environment = {**client.defaults} | {
            variable: value for variable, value in os.environ.items() if variable not in client.hidden
        }
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        self._is_busy = self._is_closed = False

    def logged(self) -> list[str]:
        return list(self._ask("logged"))

    def __call__(self, record: TrialRecord) -> None:
        self._ask("__call__", record)

    def stages(self) -> tuple[str, ...]:
        return self._stages or tuple(self._ask("stages"))

    def where(self) -> str:
        return str(self._ask("where"))

    def close(self) -> None:
        with self._starting:
            self._is_closed = True
        if process := self._process:
            if not self._is_busy:
                with suppress(OSError, subprocess.TimeoutExpired):
                    process.communicate(timeout=_EXIT_SECONDS)
            process.kill()
            process.wait()

    def _ask(self, method: str, *arguments: object) -> Any:
        self._is_busy = True
        try:
            error, answer = self._exchange(self._running(), (self._tracker, method, arguments))
        finally:
            self._is_busy = False
        if error is not None:
            raise TrackerError(error)
        return answer

    def _exchange(self, process: subprocess.Popen[bytes], request: object) -> Any:
        try:
            _send(request, cast(IO[bytes], process.stdin))
            return pickle.load(cast(IO[bytes], process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._process = None
            with suppress(OSError), process:
                process.kill()
            raise TrackerError(f"its process died (exit code {process.wait()})") from None

    def _running(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._is_closed:
                raise TrackerError("the run has ended")
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=self._folder,
                env=self._environment,
                start_new_session=True,
            )
            return self._process


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


@cache
def _tracker(name: str, out: str, study: str) -> Tracker:
    return cast(Tracker, import_module(f"search.tracking.clients.{name}").Log(Folder(out), study))


def _listen(pipe: IO[bytes], requests: SimpleQueue[Any], busy: threading.Lock) -> None:
    """The pipe closes when the driver ends, however it does. A call that hangs must not outlive it."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(pipe))
    requests.put(None)
    if not busy.locked():
        time.sleep(_EXIT_SECONDS)  # For the client to tidy up.
    os._exit(1)


def _serve() -> None:
    # A job scheduler signals every process, and the driver still has its last trials to hand over.
    signal.signal(signal.SIGTERM, lambda *_: None)
    incoming, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    requests: SimpleQueue[Any] = SimpleQueue()
    busy = threading.Lock()
    threading.Thread(target=_listen, args=(incoming, requests, busy), daemon=True).start()
    answer: tuple[str | None, object]
    for tracker, method, arguments in iter(requests.get, None):
        try:
            with busy:
                answer = (None, getattr(_tracker(*tracker), method)(*arguments))
        except Exception as error:
            answer = (cause_of(error), None)
        _send(answer, answers)


if __name__ == "__main__":
    _serve()
