"""The files that travel with a job."""

import glob
import hashlib
import os
import posixpath
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from cluster.errors import ClusterError

_ROOT = "episweep-files"
"""Stands for this machine's `/` inside a bundle."""
_SKIPPED = ("__pycache__",)
_INCOMPRESSIBLE = (".safetensors", ".bin", ".parquet", ".gz", ".zip", ".xlsx")


def original_path(path: str) -> str:
    """Where a path inside an unpacked bundle lay on the machine that sent it. Other paths are unchanged."""
    _, found, rest = f"{path}/".partition(f"/{_ROOT}/")
    return f"/{rest.rstrip('/')}" if found else path


class Bundle:
    """Files named from one folder, laid out as on this machine, so that `../data` means the same there."""

    def __init__(self, base: Path) -> None:
        self._base = base.resolve()
        self._files: dict[str, Path | bytes] = {}
        self.base = str(PurePosixPath(_ROOT, *self._base.parts[1:]))
        """Where the base folder lies in the bundle."""

    def place(self, typed: str) -> str:
        """The path by which a job finds this file from `base`: as typed, wherever that still leads to it."""
        steps = Path(os.path.normpath(typed))
        plain = steps == Path(typed) and not typed.startswith("~") and not steps.is_absolute()
        if plain and steps.parts.count("..") < len(self._base.parts):
            return typed
        # The last link is not followed: a file's name tells its format, and its target's may not.
        source = self._source(typed)
        target = source.resolve() if source.is_dir() else source.parent.resolve() / source.name
        return f"./{Path(os.path.relpath(target, self._base)).as_posix()}"

    def add_path(self, typed: str, only: Iterable[Path] | None = None) -> str:
        """Add a file, a folder, or `only` these files of the folder. Return its place."""
        source, place = self._source(typed), self.place(typed)
        if not source.exists():
            raise ClusterError(f"there is no {typed} (looked for {source})")
        if source.is_dir():
            for file in _walk(source) if only is None else only:
                self.add(f"{place}/{file.relative_to(source).as_posix()}", file)
        else:
            self.add(place, source)
        return place

    def add_matches(self, typed: str) -> str:
        """Add what a path names, or else all that it matches as a pattern. Return its place."""
        steps = Path(typed).parts
        wild = next((at for at, step in enumerate(steps) if glob.escape(step) != step), None)
        if wild is None or self._source(typed).exists():
            return self.add_path(typed)
        folder, pattern = str(Path(*steps[:wild])), "/".join(steps[wild:])
        source = self._source(folder)
        matches = [source / name for name in glob.glob(pattern, root_dir=source, recursive=True)]  # noqa: PTH207
        if not matches:
            raise ClusterError(f"nothing matches {typed} (looked in {source})")
        files = (file for match in matches for file in (_walk(match) if match.is_dir() else [match]))
        place = self.add_path(folder, files)
        return typed if place == folder else f"{glob.escape(place)}/{pattern}"

    def add(self, place: str, source: Path | bytes) -> None:
        """Add one file, by its path from `base`."""
        self._files[posixpath.normpath(f"{self.base}/{place}")] = source

    def _source(self, typed: str) -> Path:
        return self._base / Path(typed).expanduser()

    def write(self, folder: Path) -> Path:
        """A zip file in the folder, named after its content."""
        unnamed = folder / "bundle.zip"
        with zipfile.ZipFile(unnamed, "w") as archive:
            for name, source in sorted(self._files.items()):
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o100644 << 16
                if not name.endswith(_INCOMPRESSIBLE):
                    entry.compress_type = zipfile.ZIP_DEFLATED
                if isinstance(source, bytes):
                    archive.writestr(entry, source)
                    continue
                try:
                    with source.open("rb") as file, archive.open(entry, "w", force_zip64=True) as target:
                        shutil.copyfileobj(file, target)
                except OSError as error:
                    raise ClusterError(f"cannot send {source}: {error}") from error
        with unnamed.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return unnamed.rename(folder / f"{digest[:32]}.zip")


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files below a folder, through links, less the hidden ones: those hold history and secrets."""
    if folder.resolve() in above:
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name in _SKIPPED:
            continue
        if path.is_dir():
            yield from _walk(path, above | {folder.resolve()})
        elif path.is_file():
            yield path
