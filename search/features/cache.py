"""The feature cache on disk: an entry for each recipe, made of shards that are mapped into memory."""

import hashlib
import json
import os
import re
import shutil
import threading
import time
import uuid
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from cluster.storage import Folder
from cluster.writing import PARTIAL
from search.caching import ABOUT, entries_folder
from search.errors import StudyError
from search.terminal import tell

DEFAULT_LIMIT = "20GB"

_KEY_BYTES = 16
_ABANDONED_SECONDS = 3600
_UNITS = {"": 1, "B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}

BEAT_SECONDS = 1.0
PATIENCE_SECONDS = 10.0


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get("EPISWEEP_CACHE_LIMIT", DEFAULT_LIMIT)
    match = re.fullmatch(r"(\d+\.?\d*)\s*([KMGT]?B?)", text.strip().upper())
    if not match:
        raise StudyError(f"EPISWEEP_CACHE_LIMIT is {text!r}; expected a size such as 500MB or 20GB")
    return int(float(match[1]) * _UNITS.get(match[2], _UNITS.get(f"{match[2]}B", 1)))


def text_keys(texts: Sequence[str]) -> list[bytes]:
    return [hashlib.blake2b(text.encode(), digest_size=_KEY_BYTES).digest() for text in texts]


class _Claim:
    """Which process computes for an entry. It only saves work: several may write at once.

    A dead holder's lock clears itself. A suspended one keeps its lock, but gives no signs of life.
    """

    def __init__(self, entry: Path) -> None:
        self._lock = FileLock(entry.with_suffix(".lock"), thread_local=False)
        self._sign = entry / "alive"
        self._released: threading.Event | None = None
        self._last_sign: int | None = None
        self._last_change = 0.0

    @property
    def is_held(self) -> bool:
        return self._released is not None

    def take(self) -> bool:
        """It does not wait. Asked again and again, it succeeds once the holder has been silent for long."""
        self._sign.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            if not self._holder_is_silent():
                return False
        self._released = threading.Event()
        _give_sign(self._sign)
        threading.Thread(target=_keep_giving_signs, args=(self._sign, self._released), daemon=True).start()
        return True

    def release(self) -> None:
        if self._released:
            self._released.set()
            self._released = None
            # After going past a silent holder, this process's own signs are no reason to wait again.
            self._last_sign = None if self._lock.is_locked else self._sign_time()
        self._lock.release(force=True)

    def _holder_is_silent(self) -> bool:
        """Measured on this process's clock, since the cache may be on another machine's disk."""
        if (sign := self._sign_time()) != self._last_sign:
            self._last_sign, self._last_change = sign, monotonic()
        return monotonic() - self._last_change > PATIENCE_SECONDS

    def _sign_time(self) -> int:
        with suppress(FileNotFoundError):
            return self._sign.stat().st_mtime_ns
        return 0


def _keep_giving_signs(sign: Path, released: threading.Event) -> None:
    while not released.wait(BEAT_SECONDS):
        _give_sign(sign)


def _give_sign(sign: Path) -> None:
    with suppress(OSError):
        sign.touch()


class _Shard(NamedTuple):
    path: Path
    features: NDArray[np.float32]
    checksums: NDArray[np.uint32]


def _checksum(key: bytes, row: NDArray[np.float32]) -> int:
    return zlib.crc32(np.ascontiguousarray(row).data, zlib.crc32(key))


class Entry:
    """One recipe's features. Shards are only ever added, each whole, so reading needs no lock.

    Each row has a checksum, which is checked when the row is first asked for.
    """

    def __init__(self, key: str, about: str) -> None:
        self._path = entries_folder() / key
        self._about = about
        self._claim = _Claim(self._path)
        self._seen: set[Path] = set()
        self._unusable: set[Path] = set()
        self._removed: set[Path] = set()
        self._unchecked: dict[bytes, tuple[_Shard, int]] = {}
        self._checked: dict[bytes, tuple[_Shard, int]] = {}
        self._refresh()

    def __contains__(self, key: bytes) -> bool:
        if key not in self._checked and key in self._unchecked:
            shard, row = self._unchecked.pop(key)
            if _checksum(key, shard.features[row]) == shard.checksums[row]:
                self._checked[key] = shard, row
            else:
                self._note_damage(shard.path)
        return key in self._checked

    def gather(self, keys: Sequence[bytes], width: int) -> NDArray[np.float32]:
        """The first `width` features of each of these texts."""
        return np.stack([shard.features[row, :width] for shard, row in map(self._place, keys)])

    def claim(self) -> bool:
        """Whether this process may compute for this entry now. Otherwise another one is doing so."""
        if not self._claim.is_held:
            if not self._claim.take():
                return False
            self._refresh()
            self._remove_partial_files()
        return True

    def release(self) -> None:
        self._claim.release()

    def add(self, keys: Sequence[bytes], features: NDArray[np.float32]) -> None:
        flat = pa.FixedSizeListArray.from_arrays(pa.array(features.reshape(-1)), features[0].size)
        checksums = pa.array(map(_checksum, keys, features), pa.uint32())
        batch = pa.record_batch(
            {"key": pa.array(keys, pa.binary(_KEY_BYTES)), "features": flat, "checksum": checksums},
            metadata={"shape": json.dumps(features.shape)},
        )
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        folder, name = Folder(self._path), f"{uuid.uuid4().hex}.arrow"
        if not folder.exists(ABOUT):
            folder.write(ABOUT, self._about.encode())
        folder.write(name, sink.getvalue().to_pybytes())
        self._open(self._path / name)
        self._remove_unusable()

    def _place(self, key: bytes) -> tuple[_Shard, int]:
        if key not in self:
            raise KeyError(key)
        return self._checked[key]

    def _refresh(self) -> None:
        for path in sorted(set(self._path.glob("[!.]*.arrow")) - self._seen):
            try:
                self._open(path)
            except FileNotFoundError:
                continue
            except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError):
                self._note_damage(path)
        if self._seen and os.access(self._path, os.W_OK):
            os.utime(self._path)

    def _open(self, path: Path) -> None:
        self._seen.add(path)
        with pa.memory_map(str(path)) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
        batch.validate()
        features = batch["features"].flatten().to_numpy().reshape(json.loads(batch.schema.metadata[b"shape"]))
        shard = _Shard(path, features, batch["checksum"].to_numpy())
        self._unchecked.update((key, (shard, row)) for row, key in enumerate(batch["key"].to_pylist()))

    def _note_damage(self, path: Path) -> None:
        if path not in self._unusable:
            self._unusable.add(path)
            tell(f"warning: {path} in the feature cache is damaged, so its texts are encoded again")

    def _remove_unusable(self) -> None:
        """A shard that is removed stays mapped, so its sound rows still serve this process."""
        for path in self._unusable - self._removed:
            path.unlink(missing_ok=True)
            self._removed.add(path)

    def _remove_partial_files(self) -> None:
        for path in self._path.glob(f".*{PARTIAL}"):
            with suppress(FileNotFoundError):  # A recent one may be another process's, and still growing.
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()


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
    for path in entries_folder().glob("*/"):
        folder = Folder(path)
        about = (folder.read(ABOUT) or b"").decode(errors="replace")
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
    path = entries_folder() / entry.key
    claim = _Claim(path)
    if not claim.take():
        return False
    try:
        shutil.rmtree(path, ignore_errors=True)
    finally:
        claim.release()
    return True
