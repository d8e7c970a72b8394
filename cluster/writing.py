"""How every file and every exported folder reaches a disk: whole, and in nobody's place unasked."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster.errors import ClusterError

PARTIAL = ".partial"
PARTIAL_NAME = re.compile(rf"\.(probe-)?[0-9a-f]{{32}}\{PARTIAL}")


@contextmanager
def whole(target: Path) -> Iterator[Path]:
    """A path at which to make a file or a folder, which then takes the target's place in one step."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield partial
        if partial.is_file():
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        partial.replace(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        partial.unlink(missing_ok=True)


class Destination:
    """A file or a new folder that the user named. One that cannot be used is refused before any work.

    `replace` is the user's word that a file there may go, and `remedy` says how to give it. No word covers
    the files and folders in `inputs`.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        is_folder: bool = False,
        replace: bool = False,
        remedy: str = "remove it, or name another",
        inputs: Iterable[Path] = (),
        error: type[Exception] = ClusterError,
    ) -> None:
        self.path = Path(path).expanduser()
        self._is_folder, self._replace, self._remedy = is_folder, replace, remedy
        self._inputs, self._error = [read.expanduser() for read in inputs], error
        self._check()

    def write(self, content: bytes) -> None:
        with self.making() as path:
            path.write_bytes(content)

    @contextmanager
    def making(self) -> Iterator[Path]:
        """As `whole`. A link is followed, and a file that is replaced hands on its permissions."""
        try:
            if self._is_stream():
                yield self.path
                return
            with whole(self.path.resolve()) as partial:
                yield partial
                self._check()
                if self.path.is_file():
                    shutil.copymode(self.path, partial)
        except OSError as error:
            raise self._error(f"cannot write {self.path}: {error.strerror or error}") from error

    def _is_stream(self) -> bool:
        return not self._is_folder and (self.path.is_char_device() or self.path.is_fifo())

    def _check(self) -> None:
        try:
            obstacle = self._obstacle()
        except OSError as error:
            raise self._error(f"cannot write {self.path}: {error.strerror}") from error
        if obstacle:
            raise self._error(f"{self.path} {obstacle}")

    def _obstacle(self) -> str | None:
        if not self.path.exists() or self._is_stream():
            return None
        if self._is_folder:
            if not self.path.is_dir() or any(self.path.iterdir()):
                return f"exists and is not an empty folder; {self._remedy}"
            return "is the working folder; name a new one" if self.path.samefile(".") else None
        if self.path.is_dir():
            return "is a folder; name a file"
        places = [self.path, *self.path.resolve().parents]
        if any(place.samefile(read) for read in self._inputs if read.exists() for place in places):
            return "is an input of this command; name another file"
        if not self._replace:
            return f"exists; {self._remedy}"
        return None if os.access(self.path, os.W_OK) else "is write-protected; name another file"
