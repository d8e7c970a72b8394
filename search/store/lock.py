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
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from cluster.publishing import SetAside
from cluster.storage import Folder
from search.errors import OutputLostError, StudyError
from search.store import schema
from search.terminal import tell

HEARTBEAT_SECONDS = 15
LEASE_SECONDS = 60

_SYSTEM_LOCK = ".lock"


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
    found = _named_holder(folder)
    return found if found and found.is_alive() else None


def _named_holder(folder: Folder) -> Holder | None:
    return _parsed(folder.read(schema.LOCK) or b"")


def _parsed(content: bytes) -> Holder | None:
    try:
        return Holder(**json.loads(content))
    except (ValueError, TypeError):
        return None


class Lock:
    """This process's hold on an output. It is renewed only while it is still this process's."""

    def __init__(self, folder: Folder) -> None:
        self.lost: str | None = None
        """Why the hold has ended, once that was noticed."""
        self._folder = folder
        self._token = uuid.uuid4().hex
        self._identity = self._system_lock_identity()
        self._one_thread = threading.Lock()
        self._write()

    def check(self) -> None:
        """Raise OutputLostError unless the output is still ours. A fresh lease costs no request."""
        if self._folder.is_local:
            self._verify()
        elif self.lost or time.time() - self._renewed > LEASE_SECONDS / 2:
            self.renew()

    def renew(self) -> None:
        with self._one_thread:
            self._verify()
            self._write()

    def release(self) -> None:
        self._verify()
        self._folder.delete(schema.LOCK)

    def _verify(self) -> None:
        self.lost = self.lost or self._cause_of_loss()
        if self.lost:
            raise OutputLostError(self.lost)

    def _cause_of_loss(self) -> str | None:
        found = _named_holder(self._folder)
        if found and found.token != self._token:
            return f"another run ({found}) has taken over {self._folder}"
        if found and self._system_lock_identity() == self._identity:
            return None
        if self._folder.is_local:
            return f"{self._folder} was renamed, removed or replaced during the run"
        return f"the lease on {self._folder} is gone: another run took it over, or it was removed"

    def _system_lock_identity(self) -> int | None:
        """A copy of the folder has the same `lock.json`, but not the file that the system has locked."""
        if self._folder.is_local:
            with suppress(FileNotFoundError, NotADirectoryError):
                return Path(self._folder.path(_SYSTEM_LOCK)).stat().st_ino
        return None

    def _write(self) -> None:
        now = time.time()
        me = Holder(socket.gethostname(), os.getpid(), psutil.Process().create_time(), self._token, now)
        self._folder.write(schema.LOCK, json.dumps(asdict(me)).encode())
        self._renewed = now


@contextmanager
def locked(folder: Folder) -> Iterator[Lock]:
    """Hold the output. A folder is held by the operating system's lock, a bucket by a lease."""
    content = folder.read(schema.LOCK) or b""
    if content and not _parsed(content):
        if content.strip().endswith((b"}", b"]")):
            raise StudyError(
                f"{folder.path(schema.LOCK)} is not episweep's, and would be replaced; move it away"
            )
        SetAside(folder, tell).move([schema.LOCK])
    if folder.is_local and folder.read(_SYSTEM_LOCK):  # Ours is empty, and locking would empty this one.
        SetAside(folder, tell).move([_SYSTEM_LOCK])
    with ExitStack() as stack:
        if folder.is_local:
            try:
                stack.enter_context(FileLock(folder.path(_SYSTEM_LOCK), blocking=False))
            except Timeout:
                raise _refusal(folder) from None
        elif holder(folder):
            raise _refusal(folder)
        lock = Lock(folder)
        if not folder.is_local:
            # In a bucket the last writer wins: of two that start together, one finds the other's lease.
            time.sleep(0.5)
            try:
                lock.renew()
            except OutputLostError:
                raise _refusal(folder) from None
        done = threading.Event()
        renewer = threading.Thread(target=_keep_renewing, args=(lock, done), daemon=True)
        renewer.start()
        try:
            yield lock
        finally:
            done.set()
            renewer.join()
            with suppress(OSError):
                lock.release()


def _keep_renewing(lock: Lock, done: threading.Event) -> None:
    while not done.wait(HEARTBEAT_SECONDS):
        with suppress(OSError):  # The run itself reports a lost output, or storage that stays out of order.
            lock.renew()


def _refusal(folder: Folder) -> StudyError:
    return StudyError(
        f"{folder} is in use by another run ({holder(folder) or 'just starting'}); wait, or stop it"
        + ("" if folder.is_local else f"; a dead run's lock clears within {LEASE_SECONDS} s")
    )
