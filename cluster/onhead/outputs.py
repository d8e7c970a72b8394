"""The results on a head's own disk, and which of them have been pulled."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from cluster.launch.file import ON_HEAD
from cluster.storage import Folder

RECORDS, MANIFEST = "trials", "manifest.json"
"""The names in an output."""

_WRITTEN = Path("~/.episweep/outputs")
_PULLED = Path("~/.episweep/pulled")
_NETWORK_DISKS = ("nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "fuse.gcsfuse", "fuse.glusterfs")


def is_on_network_disk(path: Path) -> bool:
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(mount.mountpoint)
    ]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype.startswith(_NETWORK_DISKS)


def note_output(folder: Folder) -> None:
    """A run is about to add trials to the folder. It matters only on a head of `ray up`."""
    if folder.is_local and ON_HEAD.expanduser().is_file():
        _WRITTEN.expanduser().parent.mkdir(exist_ok=True)
        with _WRITTEN.expanduser().open("a") as file:
            print(json.dumps(folder.root), file=file)


def noting_pulled(records: Iterable[str]) -> str:
    """The shell command by which the head learns that an output with just these files has a copy."""
    return f"[ ! -d {_PULLED.parent} ] || echo {_digest(records)} >> {_PULLED}"


def only_copies() -> list[str]:
    """The outputs that have trials which nobody has pulled."""
    pulled, found = set(_lines(_PULLED)), []
    for root in dict.fromkeys([*map(json.loads, _lines(_WRITTEN)), *_outputs_at_home()]):
        records = Folder(root).list(RECORDS)
        if records and _digest(records) not in pulled and not is_on_network_disk(Path(root)):
            found.append(root)
    return found


def _outputs_at_home() -> Iterator[str]:
    """Also those that were moved there, or written by an episweep that noted none."""
    for root, folders, files in os.walk(Path.home()):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if RECORDS in folders and MANIFEST in files:
            yield root


def _digest(names: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(sorted(names)).encode()).hexdigest()


def _lines(path: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return path.expanduser().read_text().splitlines()
    return []
