"""One driver at a time for each output. A dead driver's lock clears itself."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass

import psutil
from filelock import FileLock, Timeout

from cluster.storage import Folder
from search.errors import StudyError
from search.store import schema

HEARTBEAT_SECONDS = 15
LEASE_SECONDS = 60


@dataclass(frozen=True)
class Holder:
    host: str
    pid: int
    started: float
    """When the process began, which tells it from a later one with the same id."""
    token: str
    heartbeat: float

    def is_alive(self) -> bool:
        if self.host == socket.gethostname():
            try:
                process = psutil.Process(self.pid)
                return (
                    abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
                )
            except psutil.NoSuchProcess:
                return False
        return time.time() - self.heartbeat < LEASE_SECONDS

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


def holder(folder: Folder) -> Holder | None:
    """The live driver of this output, if it has one."""
    try:
        found = Holder(**json.loads(folder.read(schema.LOCK) or b""))
    except (ValueError, TypeError):
        return None
    return found if found.is_alive() else None


@contextmanager
def locked(folder: Folder) -> Iterator[None]:
    """Hold the output. A folder is held by the operating system's lock, a bucket by a lease."""
    token, done = uuid.uuid4().hex, threading.Event()

    def renew() -> None:
        me = Holder(socket.gethostname(), os.getpid(), psutil.Process().create_time(), token, time.time())
        folder.write(schema.LOCK, json.dumps(asdict(me)).encode())

    def keep_renewing() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # The run itself reports storage that stays out of order.
                renew()

    def refusal() -> StudyError:
        return StudyError(
            f"{folder} is in use by another run ({holder(folder) or 'just starting'}); wait, or stop it"
            + ("" if folder.is_local else f"; a dead run's lock clears within {LEASE_SECONDS} s")
        )

    with ExitStack() as stack:
        if folder.is_local:
            try:
                stack.enter_context(FileLock(folder.path(".lock"), blocking=False))
            except Timeout:
                raise refusal() from None
        elif holder(folder):
            raise refusal()
        renew()
        if not folder.is_local:
            # In a bucket the last writer wins: of two that start together, one finds the other's lease.
            time.sleep(0.5)
            if (found := holder(folder)) and found.token != token:
                raise refusal()
        heart = threading.Thread(target=keep_renewing, daemon=True)
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()
            with suppress(OSError):
                folder.delete(schema.LOCK)
