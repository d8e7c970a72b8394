"""Reading many files from a folder, a bucket or a head node, behind one interface."""

import io
import shlex
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from cluster.errors import ClusterError
from cluster.head import HeadNode, head_path
from cluster.onhead.outputs import noting_pulled
from cluster.storage import Folder
from cluster.writing import PARTIAL

_BATCH_FILES = 500
_BATCH_BYTES = 64 << 20


class StoredSource(Folder):
    """A folder on this machine, or a bucket."""

    def read_many(self, sizes: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
        """Each of these files that still exists, with its content."""
        with ThreadPoolExecutor(2 if self.is_local else 16) as pool:
            for names in _batches(sizes):
                for name, content in zip(names, pool.map(self.read, names), strict=True):
                    if content is not None:
                        yield name, content


class HeadSource:
    """A folder on the head, read as a `StoredSource` is. It needs only `find` and `tar` there."""

    def __init__(self, head: HeadNode, path: str) -> None:
        self._head, self._path = head, path

    def __str__(self) -> str:
        return f"{self._path} on the head"

    def list(self, folder: str = "") -> dict[str, int]:
        start = shlex.quote(f"./{folder}")
        find = f"[ ! -d {start} ] || find {start} -ignore_readdir_race -type f -printf '%s %p\\0'"
        entries = [entry.partition(" ./") for entry in self._run(find).decode().split("\0") if entry]
        return {name: int(size) for size, _, name in entries if not name.endswith(PARTIAL)}

    def read(self, name: str) -> bytes | None:
        return dict(self.read_many({name: 0})).get(name)

    def read_many(self, sizes: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
        for names in _batches(sizes):
            # Status 1 says that a file was replaced meanwhile; tar has then read the old one whole.
            tar = "tar --create --ignore-failed-read --hard-dereference --no-unquote --warning=none --file=-"
            content = self._run(f"{tar} -- {shlex.join(names)} 2>/dev/null || [ $? = 1 ]")
            if not content:
                return
            try:
                with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
                    for member in archive:
                        if member.name in sizes and member.isfile() and (file := archive.extractfile(member)):
                            yield member.name, file.read()
            except tarfile.TarError as error:
                raise ClusterError(f"the files of {self} arrived damaged: {error}") from error

    def note_pulled(self, records: Iterable[str]) -> None:
        """An idle head then knows that it does not hold the only copy."""
        self._head.run(noting_pulled(records))

    def _run(self, command: str) -> bytes:
        root = head_path(self._path)
        return self._head.run(f"if [ -d {root} ]; then cd {root} && {{ {command}; }}; fi")


AnySource = StoredSource | HeadSource


def check_name(name: str, source: AnySource) -> None:
    """Refuse a name that would land outside the folder it is copied to. A bucket's keys can be anything."""
    if any(part in ("", ".", "..") for part in name.split("/")) or "\\" in name or "\0" in name:
        raise ClusterError(f"{source} lists the file {name!r}, whose name leads out of the folder")


def _batches(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    """Groups of names that fit in memory and on a command line."""
    names: list[str] = []
    total = 0
    for name, size in sizes.items():
        if names and (len(names) == _BATCH_FILES or total + size > _BATCH_BYTES):
            yield names
            names, total = [], 0
        names.append(name)
        total += size
    if names:
        yield names
