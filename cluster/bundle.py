"""The files that travel with a job."""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cluster.errors import ClusterError

_SKIPPED = ("__pycache__",)
_INCOMPRESSIBLE = (".safetensors", ".bin", ".parquet", ".gz", ".zip", ".xlsx")


class Bundle:
    """Files named from one folder, laid out as on this machine, so that `../data` means the same there."""

    def __init__(self, base: Path) -> None:
        self._base = base.resolve()
        self._files: dict[str, Path | bytes] = {}
        self.base = str(PurePosixPath("files", *self._base.parts[1:]))
        """Where the base folder lies in the bundle."""

    def add_path(self, typed: str) -> str:
        """Add a file or folder. Return its path from `base`: as typed, wherever that still leads to it."""
        source = self._base / Path(typed).expanduser()
        if not source.exists():
            raise ClusterError(f"there is no {typed} (looked for {source})")
        steps = Path(os.path.normpath(typed))
        climbs = steps.parts.count("..")
        plain = steps == Path(typed) and not typed.startswith("~") and not steps.is_absolute()
        if not plain or climbs >= len(self._base.parts):
            place = Path(os.path.normpath(source))
            # After a link, `..` leads elsewhere than the text suggests.
            place = place if place.exists() and place.samefile(source) else source.resolve()
            typed = "./" + Path(os.path.relpath(place, self._base)).as_posix()
        self.add(os.path.normpath(f"{self.base}/{typed}").replace(os.sep, "/"), source)
        return typed

    def add(self, name: str, source: Path | bytes) -> None:
        """Add content, a file or a folder, under a name from the bundle's root."""
        if isinstance(source, Path) and source.is_dir():
            for file in _walk(source):
                self._files[f"{name}/{file.relative_to(source).as_posix()}"] = file
        else:
            self._files[name] = source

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
