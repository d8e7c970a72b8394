"""A local folder or a bucket, behind one small interface. Files appear whole or not at all."""

import re
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import parse_qsl

from pyarrow import fs

from cluster.errors import StorageError
from cluster.writing import PARTIAL, PARTIAL_NAME, whole

RETRY_PAUSES = (0.5, 2.0, 6.0)
"""Seconds between attempts at a bucket, on top of the quick retries of the cloud's own client."""

T = TypeVar("T")
_BUCKET_DEFAULTS = {
    # One request for a small file, where a multipart upload takes three.
    "s3": {"allow_delayed_open": "true"},
    # Google's client would otherwise retry in silence for a quarter of an hour.
    "gs": {"retry_limit_seconds": "20"},
    "gcs": {"retry_limit_seconds": "20"},
}
_SECRET_OPTION = re.compile("key|secret|token|password|signature|credential", re.IGNORECASE)

_NO_BUCKET = "the bucket does not exist"
_LASTING = {
    "NO_SUCH_BUCKET|NoSuchBucket|bucket does not exist": _NO_BUCKET,
    "INVALID_ACCESS_KEY_ID|InvalidAccessKeyId|SIGNATURE_DOES_NOT_MATCH|SignatureDoesNotMatch|ExpiredToken"
    "|InvalidToken|UNAUTHENTICATED|OAuth2": "the credentials are missing, wrong or expired",
    "ACCESS_DENIED|AccessDenied|PERMISSION_DENIED|HTTP status 403": (
        "access is denied: the credentials are wrong, or lack the right to do this there"
    ),
    "HTTP status 301|PermanentRedirect|AuthorizationHeaderMalformed": (
        "the bucket is in another region; name it with ?region=..."
    ),
}


def is_uri(location: str | Path) -> bool:
    """Whether the location names a bucket rather than a local path."""
    return "://" in str(location) and not str(location).startswith("file://")


class Folder:
    """Files under one root, named by relative paths with forward slashes.

    Every failure is a StorageError. A pickled folder holds no credentials: each process finds its own.
    """

    def __init__(self, location: str | Path) -> None:
        self.is_local = not is_uri(location)
        self._bucket_seen = self.is_local
        if self.is_local:
            self.filesystem = fs.LocalFileSystem()
            self.root = self.location = str(
                Path(str(location).removeprefix("file://")).expanduser().resolve()
            )
        else:
            self.location = str(location)
            self.filesystem, self.root = _open_bucket(self.location)

    def __str__(self) -> str:
        return self.location

    def path(self, name: str) -> str:
        """The full path of a file, as `self.filesystem` knows it. Names may come from anybody's results."""
        if ".." in name.split("/") or "\0" in name:
            raise StorageError(f"the results in {self} name the file {name!r}, which leads out of the folder")
        return f"{self.root}/{name}" if name else self.root

    def local_path(self, name: str) -> Path | None:
        """None in a bucket."""
        return Path(self.path(name)) if self.is_local else None

    def leads_out(self, name: str) -> bool:
        return self.is_local and not Path(self.path(name)).resolve().is_relative_to(self.root)

    def check_no_link_out(self, name: str) -> None:
        """For a folder that may have come from elsewhere, whose links could lead anywhere."""
        if self.leads_out(name):
            raise StorageError(
                f"{self.path(name)} leads out of the folder by a link; put a copy in its place"
            )

    def exists(self, name: str) -> bool:
        info = self._attempt("read", lambda: self.filesystem.get_file_info(self.path(name)))
        return bool(info.type != fs.FileType.NotFound)

    def read(self, name: str) -> bytes | None:
        """The file's content, or None when there is no such file."""
        content = self._attempt("read", lambda: self._read(name))
        if content is None:
            self._check_bucket("read")
        return content

    def read_part(self, name: str, start: int, length: int) -> bytes:
        """Some bytes of a file that is too large to fetch whole."""

        def read() -> bytes:
            with self.filesystem.open_input_file(self.path(name)) as file:
                return bytes(file.read_at(length, start))

        return self._attempt("read", read)

    def write(self, name: str, content: bytes) -> None:
        write = self._write_file if self.is_local else self._write_object
        self._attempt("write to", lambda: write(name, content))

    def delete(self, name: str) -> None:
        def delete() -> None:
            with suppress(FileNotFoundError):
                self.filesystem.delete_file(self.path(name))

        self._attempt("delete from", delete)

    def move(self, name: str, to: str) -> None:
        """On a disk it may be a link or a folder too."""
        if target := self.local_path(to):
            self._attempt("write to", lambda: target.parent.mkdir(parents=True, exist_ok=True))
            self._attempt("write to", lambda: shutil.move(self.path(name), target))
        else:
            self.write(to, self.read(name) or b"")
            self.delete(name)

    def delete_local_folder(self, name: str) -> None:
        if path := self.local_path(name):
            shutil.rmtree(path, ignore_errors=True)

    def list(self, folder: str = "") -> dict[str, int]:
        """The size of each whole file below `folder`, by its name under the root."""
        selector = fs.FileSelector(self.path(folder), allow_not_found=True, recursive=True)
        found = self._attempt("list", lambda: self.filesystem.get_file_info(selector))
        if not found:
            self._check_bucket("list")
        start = len(self.root) + 1
        return {
            info.path[start:]: info.size for info in found if info.is_file and not info.path.endswith(PARTIAL)
        }

    def clear_partial_files(self) -> None:
        """Remove what a killed writer left. Only safe while nothing else writes here."""
        if self.is_local:
            for partial in Path(self.root).rglob(f".*{PARTIAL}"):
                if PARTIAL_NAME.fullmatch(partial.name) and partial.is_file():
                    partial.unlink(missing_ok=True)

    def check_writable(self) -> None:
        """Raise StorageError unless a file can be written, read back, listed and deleted."""
        name = f".probe-{uuid.uuid4().hex}{PARTIAL}"
        self._check_bucket("write to")
        self.write(name, b"probe")
        try:
            self.read(name)
            self.list(f"{name}s")
        finally:
            self.delete(name)

    def _attempt(self, action: str, call: Callable[[], T]) -> T:
        pauses = iter(() if self.is_local else RETRY_PAUSES)
        while True:
            try:
                return call()
            except OSError as error:
                cause = None if self.is_local else _lasting_cause(error)
                pause = None if cause else next(pauses, None)
                if pause is None:
                    raise StorageError(f"cannot {action} {self}: {cause or error}") from error
                time.sleep(pause)

    def _check_bucket(self, action: str) -> None:
        """A missing bucket looks like a missing file, until one asks for the bucket itself."""
        if self._bucket_seen:
            return
        try:
            missing = self.filesystem.get_file_info(self.root.partition("/")[0]).type == fs.FileType.NotFound
        except OSError:
            missing = False  # Rights that cover only a part of the bucket may not allow the question.
        if missing:
            raise StorageError(f"cannot {action} {self}: {_NO_BUCKET}")
        self._bucket_seen = True

    def _read(self, name: str) -> bytes | None:
        try:
            return Path(self.path(name)).read_bytes() if self.is_local else self._read_object(name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _read_object(self, name: str) -> bytes:
        """An object is measured and then fetched, so one that grew in between would arrive cut short."""
        with self.filesystem.open_input_stream(self.path(name), compression=None) as stream:
            content = bytes(stream.read())
        # Only the JSON files are rewritten often enough to be worth the extra request.
        if name.endswith(".json") and self.filesystem.get_file_info(self.path(name)).size != len(content):
            raise OSError(f"{name} changed while it was read")
        return content

    def _write_object(self, name: str, content: bytes) -> None:
        with self.filesystem.open_output_stream(self.path(name), compression=None) as stream:
            stream.write(content)

    def _write_file(self, name: str, content: bytes) -> None:
        with whole(Path(self.path(name))) as partial:
            partial.write_bytes(content)


def check_uri(uri: str) -> None:
    """Refuse a URI that names no bucket, or that holds keys: any other is safe to print."""
    scheme, rest = uri.split("://", 1)
    # A secret key may hold a slash, so a URL parser cannot be trusted to find it.
    if re.match(r"[^/?]*:[^?]*@", rest) or any(map(_SECRET_OPTION.search, _options(uri))):
        raise StorageError(
            f"the {scheme}:// URI holds credentials, which would end up in logs; give them in the "
            "environment (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or GOOGLE_APPLICATION_CREDENTIALS)"
        )
    if scheme not in _BUCKET_DEFAULTS:
        raise StorageError(f"cannot open {scheme}:// locations; give a folder, or an s3:// or gs:// URI")
    if not re.match(r"[^/?]", rest):
        raise StorageError(f"{uri} names no bucket")


def _open_bucket(uri: str) -> tuple[fs.FileSystem, str]:
    """The filesystem, and the root's path in it."""
    check_uri(uri)
    complete = uri
    for name, value in _BUCKET_DEFAULTS[uri.partition(":")[0]].items():
        if name not in _options(uri):
            complete += f"{'&' if '?' in complete else '?'}{name}={value}"
    try:
        filesystem, root = fs.FileSystem.from_uri(complete.replace(" ", "%20"))
    except (OSError, ValueError) as error:
        raise StorageError(f"cannot open {uri}: {_lasting_cause(error) or error}") from error
    return filesystem, root.rstrip("/")


def _lasting_cause(error: Exception) -> str | None:
    """Why trying again is no use, or None for an error that may pass."""
    return next((cause for signs, cause in _LASTING.items() if re.search(signs, str(error))), None)


def _options(uri: str) -> dict[str, str]:
    return dict(parse_qsl(uri.partition("?")[2], keep_blank_values=True))
