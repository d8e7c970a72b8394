"""The files and folders that the settings of a user's method name. Imports without torch."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from models.encoders.files import file_stamp
from models.errors import ModelError
from models.pinning import pinned
from models.settings.declaration import Method

MOST_FILES, MOST_BYTES = 10_000, 5 * 10**9
"""Of a folder that is hashed and sent."""
_WRITTEN_TO = re.compile(
    r"(\w+_)?(out|outputs?|cache|logs?|logging|save|results?|tmp|temp|scratch|work)(_?(dir|folder|path|file))?"
)


@dataclass(frozen=True)
class NamedPath:
    """One version of a file or a folder. It travels as an encoder's folder does."""

    name: str
    """As the study has it."""
    revision: str
    """The hash of its content. Empty for a folder that is too large."""
    folder: str
    """The folder itself, or the one that holds the file."""
    file: str = ""
    stamp: str = field(default="", compare=False, repr=False)
    """It spares hashing the files again while nothing has touched them."""

    @property
    def path(self) -> Path:
        return Path(self.folder, self.file)

    @property
    def may_be_a_word(self) -> bool:
        """`linear` may only happen to name a file, so the method gets it as it was typed."""
        return "/" not in self.name and not Path(self.name).suffix

    def members(self) -> list[Path]:
        return _members(self.path) if self.revision else []

    def at(self, folder: str | Path) -> "NamedPath":
        """The same content, read from a copy."""
        return replace(self, folder=str(Path(folder).absolute()))

    def check_unchanged(self) -> None:
        if not self.revision or self.may_be_a_word or (stamp := _stamp(self.members())) == self.stamp:
            return
        if _content_hash(self.path, stamp) != self.revision:
            raise ModelError(
                f"{self.name} has changed since it was first read; run again to use it as it is now. If the "
                "method itself writes there, list that setting's name in its attribute `writes`"
            )


def is_written_to(method: Method, setting: str) -> bool:
    """An output or a cache decides no result, and changes with every run."""
    return setting in method.writes or bool(_WRITTEN_TO.fullmatch(setting))


def named_paths(method: Method, values: Mapping[str, Any], base: Path) -> tuple[NamedPath, ...]:
    """Those that the method's own settings name, at any depth of their lists and mappings."""
    inputs = [
        values.get(setting.name)
        for setting in method.settings
        if not (setting.choices or is_written_to(method, setting.name))
    ]
    return tuple(filter(None, (find_path(text, base) for text in dict.fromkeys(texts_in(inputs)))))


@pinned
def find_path(name: str, base: Path) -> NamedPath | None:
    # A separator such as `.` or `/` names a folder too. `os.path` takes any text, where `Path` raises.
    path = base / os.path.expanduser(name)  # noqa: PTH111
    if not any(map(str.isalnum, name)) or not (os.path.isfile(path) or os.path.isdir(path)):  # noqa: PTH112, PTH113
        return None
    # A file's last link is not followed: its name tells its format, and its target's may not.
    folder, file = (path.resolve(), "") if path.is_dir() else (path.parent.resolve(), path.name)
    found = NamedPath(name, "", str(folder), file)
    try:
        members = _members(found.path)
        if found.may_be_a_word and not members:
            return None
        stamp = _stamp(members)
        return replace(found, revision=_content_hash(found.path, stamp), stamp=stamp)
    except _TooLarge:
        return None if found.may_be_a_word else found
    except OSError as error:
        if found.may_be_a_word:
            return None
        raise ModelError(f"{name} cannot be read: {error}") from error


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


def with_texts(value: Any, others: Mapping[str, str]) -> Any:
    """The value, with these texts replaced at any depth."""
    if not others:
        return value
    if isinstance(value, Mapping):
        return {key: with_texts(item, others) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(item, others) for item in value]
    return others.get(value, value) if isinstance(value, str) else value


class _TooLarge(ModelError):
    pass


def _members(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found, size = [], 0
    for file in _walk(path):
        found.append(file)
        size += file.stat().st_size
        if len(found) > MOST_FILES or size > MOST_BYTES:
            raise _TooLarge(f"{path} has grown too large")
    return sorted(found)


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Through links. Hidden files hold history and secrets, and a study's results change as it runs."""
    is_output = (folder / "manifest.json").is_file() and (folder / ".lock").exists()
    if is_output or folder.resolve() in above:
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if path.is_dir():
            yield from _walk(path, above | {folder.resolve()})
        elif path.is_file():
            yield path


def _stamp(files: list[Path]) -> str:
    return hashlib.sha256(ascii([(file, file_stamp(file)) for file in files]).encode()).hexdigest()


@lru_cache(maxsize=256)
def _content_hash(path: Path, stamp: str) -> str:
    """Moving it changes nothing. `stamp` changes with the files, so that edited ones are read again."""
    folder, digest = path if path.is_dir() else path.parent, hashlib.sha256()
    for file in _members(path):
        with file.open("rb") as stream:
            content = hashlib.file_digest(stream, "sha256").digest()
        digest.update(os.fsencode(file.relative_to(folder)) + content)
    return digest.hexdigest()[:40]
