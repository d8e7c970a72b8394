"""Opening an output for a run: it is locked, and nothing that it holds is lost or wrongly trusted."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa

from cluster.publishing import SetAside
from cluster.storage import Folder
from search.errors import DamagedFileError, StudyError
from search.store import schema
from search.store.index import for_each_file, list_record_files, write_index
from search.store.lock import Lock, locked
from search.store.manifest import Manifest, read_manifest
from search.store.records import withdraw

_READ_WHOLE_BYTES = 1 << 20
"""Of a larger Parquet file only the end is checked, since a study's predictions can fill a disk."""
_LONGEST_HEADER = 100_000_000
"""The limit of the safetensors format."""


@dataclass(frozen=True)
class Output:
    """An output that this run holds."""

    folder: Folder
    previous: Manifest | None
    """The manifest that the last run left."""
    _lock: Lock

    def check(self) -> None:
        """Raise OutputLostError if the folder was renamed, removed or replaced, or the lease was lost."""
        self._lock.check()

    @property
    def lost(self) -> str | None:
        """Why the output is no longer this run's, once that was noticed. Nothing more may be written."""
        return self._lock.lost


@contextmanager
def opened(folder: Folder, study_name: str, say: Callable[[str], None]) -> Iterator[Output]:
    """Hold the output for a run. What is damaged, or would be replaced, is first set aside and named.

    A trial that lost its record or its predictions then has no record that counts, and so runs again.
    """
    with held(folder, say) as lock:
        aside = SetAside(folder, say)
        previous = _previous_manifest(folder, aside)
        if previous and previous.name != study_name:
            aside.copy(schema.MANIFEST)
            say(
                f"note: {folder} holds another study, {previous.name!r}. Its records stay, its manifest is "
                f"kept in {aside.path}, and running it here again brings its tables back."
            )
        _set_damage_aside(folder, aside)
        yield Output(folder, previous, lock)


@contextmanager
def held(folder: Folder, say: Callable[[str], None]) -> Iterator[Lock]:
    """Lock the output, and clear the names of the files that its holder keeps rewriting."""
    folder.check_writable()
    with locked(folder) as lock:
        folder.clear_partial_files()
        aside = SetAside(folder, say)
        for name, column in ((schema.INDEX, "file_size"), (schema.POINTS, "point")):
            if folder.exists(name) and not _has_column(folder, name, column):
                aside.move([name], "damaged, or not episweep's", "It is made again.")
        yield lock


def _previous_manifest(folder: Folder, aside: SetAside) -> Manifest | None:
    try:
        return read_manifest(folder)
    except DamagedFileError:
        if _is_json(folder.read(schema.MANIFEST) or b"") and not list_record_files(folder):
            raise StudyError(
                f"{folder.path(schema.MANIFEST)} is not a manifest of episweep's, and would be replaced; "
                "name another --out"
            ) from None
    aside.move([schema.MANIFEST], "the manifest is damaged", "It is made again, and the records still count.")
    return None


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True


def _set_damage_aside(folder: Folder, aside: SetAside) -> None:
    aside.move(write_index(folder), "damaged records", "Their trials run again.")
    if predictions := _damaged_trial_files(folder, schema.PREDICTIONS):
        # The records go first, so that a kill in between leaves no record without its predictions.
        trial_ids = {PurePosixPath(name).stem.partition("-")[0] for name in predictions}
        withdraw(folder, trial_ids, "its predictions were damaged")
        aside.move(predictions, "damaged predictions", "Their trials run again.")
    for part, outcome in (
        (schema.CHECKPOINTS, "Their trials start from the first epoch."),
        (schema.WEIGHTS, "`export` trains those models again."),
        (schema.SAMPLES, "The report goes without their pictures."),
    ):
        aside.move(_damaged_trial_files(folder, part), f"damaged {part}", outcome)


def _damaged_trial_files(folder: Folder, part: str) -> list[str]:
    """Those in one of the folders that hold a file for each trial. Files with other names are not ours."""
    ours = re.compile(rf"{part}/[0-9a-f]{{24}}(-[0-9a-z-]+)?\.(parquet|safetensors)")
    sizes = {name: size for name, size in folder.list(part).items() if ours.fullmatch(name)}
    verdicts = for_each_file(folder, lambda name: _is_whole(folder, name, sizes[name]), sizes)
    return sorted(name for name, whole in zip(sizes, verdicts, strict=True) if not whole)


def lacking(folder: Folder, sizes: Mapping[str, int]) -> dict[str, int]:
    """Those of another folder's files that this one has not, or has only a part of."""
    held = folder.list()

    def is_cut(name: str) -> bool:
        is_shorter = held[name] < sizes[name] and name.endswith((".parquet", ".safetensors"))
        return is_shorter and not _is_whole(folder, name, held[name])

    def is_stale(name: str) -> bool:
        return name.startswith(f"{schema.LOGS}/") and held[name] != sizes[name]

    return {name: size for name, size in sizes.items() if name not in held or is_cut(name) or is_stale(name)}


def _is_whole(folder: Folder, name: str, size: int) -> bool:
    if name.endswith(".safetensors"):
        return _holds_its_tensors(folder, name, size)
    if size > _READ_WHOLE_BYTES:
        return folder.read_part(name, size - 4, 4) == b"PAR1"
    return _parquet_in(folder, name) is not None


def _has_column(folder: Folder, name: str, column: str) -> bool:
    """Whether it is a sound Parquet file with this column."""
    table = _parquet_in(folder, name)
    return table is not None and column in table.column_names


def _parquet_in(folder: Folder, name: str) -> pa.Table | None:
    try:
        return schema.from_parquet(folder.read(name) or b"", folder.path(name))
    except DamagedFileError:
        return None


def _holds_its_tensors(folder: Folder, name: str, size: int) -> bool:
    """The file starts with the length of a JSON header, which says where each tensor ends."""
    length = int.from_bytes(folder.read_part(name, 0, 8), "little") if size > 8 else 0
    if not 0 < length <= min(size - 8, _LONGEST_HEADER):
        return False
    try:
        header = json.loads(folder.read_part(name, 8, length))
        ends = [tensor["data_offsets"][1] for key, tensor in header.items() if key != "__metadata__"]
        return bool(8 + length + max(ends, default=0) == size)
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
