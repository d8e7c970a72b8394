"""A local folder or a bucket, behind one small interface. Files appear whole or not at all."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from pyarrow import fs

from cluster.errors import ClusterError

PARTIAL = ".partial"


def is_uri(location: str | Path) -> bool:
    """Whether the location names a bucket rather than a local path."""
    return "://" in str(location) and not str(location).startswith("file://")


class Folder:
    """Files under one root, named by relative paths with forward slashes. It can be pickled."""

    def __init__(self, location: str | Path) -> None:
        self.is_local = not is_uri(location)
        if self.is_local:
            self.filesystem = fs.LocalFileSystem()
            self.root = self.location = str(
                Path(str(location).removeprefix("file://")).expanduser().resolve()
            )
        else:
            self.location = str(location)
            try:
                self.filesystem, root = fs.FileSystem.from_uri(self.location)
            except (OSError, ValueError) as error:
                raise ClusterError(f"cannot open {location}: {error}") from error
            self.root = root.rstrip("/")

    def __str__(self) -> str:
        return self.location

    def path(self, name: str) -> str:
        """The full path of a file, as `self.filesystem` knows it."""
        return f"{self.root}/{name}" if name else self.root

    def exists(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info(self.path(name)).type != fs.FileType.NotFound)

    def read(self, name: str) -> bytes | None:
        """The file's content, or None when there is no such file."""
        try:
            with self.filesystem.open_input_stream(self.path(name), compression=None) as stream:
                return bytes(stream.read())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        if not self.is_local:
            with self.filesystem.open_output_stream(self.path(name), compression=None) as stream:
                stream.write(content)
            return
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    def list(self, folder: str = "") -> dict[str, int]:
        """The size of each whole file below `folder`, by its name under the root."""
        found = self.filesystem.get_file_info(
            fs.FileSelector(self.path(folder), allow_not_found=True, recursive=True)
        )
        start = len(self.root) + 1
        return {
            info.path[start:]: info.size for info in found if info.is_file and not info.path.endswith(PARTIAL)
        }

    def clear_partial_files(self) -> None:
        """Remove what a killed writer left. Only safe while nothing else writes here."""
        if self.is_local:
            for partial in Path(self.root).rglob(f".*{PARTIAL}"):
                partial.unlink(missing_ok=True)

    def check_writable(self) -> None:
        """Raise ClusterError unless a file can be written, read back and deleted."""
        name = f".probe-{uuid.uuid4().hex}{PARTIAL}"
        try:
            self.write(name, b"probe")
            self.read(name)
            self.delete(name)
        except OSError as error:
            raise ClusterError(f"cannot write to {self}: {error}") from error
