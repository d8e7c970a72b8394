"""The feature cache on disk: an entry for each recipe, made of shards that are mapped into memory."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from cluster.storage import Folder
from search.errors import StudyError

DEFAULT_LIMIT = "20GB"

_FEATURES = "features-1"
_ABOUT = "recipe.txt"
_KEY_BYTES = 16
_UNITS = {"": 1, "B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}


def cache_root() -> Path:
    if given := os.environ.get("EPISWEEP_CACHE"):
        return Path(given).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "episweep"


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get("EPISWEEP_CACHE_LIMIT", DEFAULT_LIMIT)
    match = re.fullmatch(r"(\d+\.?\d*)\s*([KMGT]?B?)", text.strip().upper())
    if not match:
        raise StudyError(f"EPISWEEP_CACHE_LIMIT is {text!r}; expected a size such as 500MB or 20GB")
    return int(float(match[1]) * _UNITS.get(match[2], _UNITS.get(f"{match[2]}B", 1)))


def text_keys(texts: Sequence[str]) -> list[bytes]:
    return [hashlib.blake2b(text.encode(), digest_size=_KEY_BYTES).digest() for text in texts]


class Entry:
    """One recipe's features. Shards are only ever added, each whole, so reading needs no lock."""

    def __init__(self, key: str, about: str) -> None:
        self._path = cache_root() / _FEATURES / key
        self._about = about
        self._lock = FileLock(self._path.with_suffix(".lock"), thread_local=False)
        self._names: set[str] = set()
        self._shards: list[NDArray[np.float32]] = []
        self._places: dict[bytes, tuple[int, int]] = {}
        self._refresh()

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def gather(self, keys: Sequence[bytes], width: int) -> NDArray[np.float32]:
        """The first `width` features of each of these texts."""
        places = map(self._places.__getitem__, keys)
        return np.stack([self._shards[shard][row, :width] for shard, row in places])

    def claim(self) -> bool:
        """Try to become the one process that computes for this entry. A dead holder's claim lapses."""
        if not self._lock.is_locked:
            self._path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                return False
            Folder(self._path).clear_partial_files()
            self._refresh()
        return True

    def release(self) -> None:
        self._lock.release(force=True)

    def add(self, keys: Sequence[bytes], features: NDArray[np.float32]) -> None:
        flat = pa.FixedSizeListArray.from_arrays(pa.array(features.reshape(-1)), features[0].size)
        batch = pa.record_batch(
            {"key": pa.array(keys, pa.binary(_KEY_BYTES)), "features": flat},
            metadata={"shape": json.dumps(features.shape)},
        )
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        folder, name = Folder(self._path), f"{uuid.uuid4().hex}.arrow"
        if not folder.exists(_ABOUT):
            folder.write(_ABOUT, self._about.encode())
        folder.write(name, sink.getvalue().to_pybytes())
        self._open(self._path / name)

    def _refresh(self) -> None:
        for path in sorted(self._path.glob("*.arrow")):
            if path.name not in self._names:
                try:
                    self._open(path)
                except (pa.ArrowException, OSError):
                    path.unlink(missing_ok=True)  # Damaged from outside: its rows are computed again.
        if self._shards and os.access(self._path, os.W_OK):
            os.utime(self._path)

    def _open(self, path: Path) -> None:
        with pa.memory_map(str(path)) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
        shape = json.loads(batch.schema.metadata[b"shape"])
        shard = len(self._shards)
        self._shards.append(batch["features"].flatten().to_numpy().reshape(shape))
        self._places.update((key, (shard, row)) for row, key in enumerate(batch["key"].to_pylist()))
        self._names.add(path.name)


@dataclass(frozen=True)
class EntryInfo:
    key: str
    recipe: str
    size: int
    """In bytes."""
    last_used: float


def cache_entries() -> list[EntryInfo]:
    """What the cache holds, the most recently used first."""
    found = []
    for path in (cache_root() / _FEATURES).glob("*/"):
        folder = Folder(path)
        about = (folder.read(_ABOUT) or b"").decode()
        found.append(EntryInfo(path.name, about, sum(folder.list().values()), path.stat().st_mtime))
    return sorted(found, key=lambda entry: -entry.last_used)


def clear_cache(key: str = "") -> list[EntryInfo]:
    """Remove the entries whose key starts with `key`, except those being written. Gives what went."""
    return [entry for entry in cache_entries() if entry.key.startswith(key) and _remove(entry)]


def trim_cache() -> None:
    """Remove the least recently used entries until the cache is within its limit."""
    entries = cache_entries()
    excess = sum(entry.size for entry in entries) - cache_limit()
    for entry in reversed(entries):
        if excess > 0 and _remove(entry):
            excess -= entry.size


def _remove(entry: EntryInfo) -> bool:
    path = cache_root() / _FEATURES / entry.key
    try:
        with FileLock(path.with_suffix(".lock"), blocking=False):
            shutil.rmtree(path, ignore_errors=True)
    except Timeout:
        return False
    return True
