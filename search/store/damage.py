"""Finding the files of an output that are empty, cut short or overwritten."""

import json
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from cluster.storage import Folder
from search.store import schema
from search.store.errors import DamagedFileError

_READ_WHOLE_BYTES = 1 << 20
"""Of a larger Parquet file only the end is checked, since a study's predictions can fill a disk."""
_LONGEST_HEADER = 100_000_000
"""The limit of the safetensors format."""


def damaged_trial_files(folder: Folder, part: str) -> list[str]:
    """Those in one of the folders that hold a file for each trial. Files with other names are not ours."""
    ours = re.compile(rf"{part}/[0-9a-f]{{24}}(-[0-9a-z-]+)?\.(parquet|safetensors)")
    sizes = {name: size for name, size in folder.list(part).items() if ours.fullmatch(name)}
    with ThreadPoolExecutor(1 if folder.is_local else 16) as pool:
        verdicts = pool.map(lambda name: _is_whole(folder, name, sizes[name]), sizes)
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


def has_column(folder: Folder, name: str, column: str) -> bool:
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
