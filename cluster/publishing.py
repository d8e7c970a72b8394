"""Files whose names episweep chooses, in a folder or bucket that may hold anybody's."""

import hashlib
import time
import uuid
from collections.abc import Callable, Mapping, Sequence

from pydantic import BaseModel, ValidationError

from cluster.storage import Folder

SET_ASIDE = "set-aside"
_NAMES_SHOWN = 5


class SetAside:
    """A new folder under `set-aside/`, which keeps files under the names that they had."""

    def __init__(self, folder: Folder, say: Callable[[str], None]) -> None:
        self._folder, self._say = folder, say
        self._root = f"{SET_ASIDE}/{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        self.path = folder.path(self._root)

    def copy(self, name: str) -> None:
        self._folder.write(f"{self._root}/{name}", self._folder.read(name) or b"")

    def move(self, names: Sequence[str], cause: str = "", outcome: str = "") -> None:
        if not names:
            return
        self._folder.check_no_link_out(SET_ASIDE)
        for name in names:
            self._folder.move(name, f"{self._root}/{name}")
        cause = cause or f"{self._folder} holds files that would be replaced, and may be edited or another's"
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        shown = ", ".join(names[:_NAMES_SHOWN])
        self._say(f"note: {cause}: moved {shown}{more} to {self.path}. {outcome}".rstrip())


class _Receipt(BaseModel):
    format: int = 1
    owner: list[str]
    hashes: dict[str, list[str]]
    """Of each file as it was written. While they are being replaced, of the old one too."""


def publish(
    folder: Folder,
    kind: str,
    files: Mapping[str, bytes | None],
    say: Callable[[str], None],
    owner: Sequence[str] = (),
) -> None:
    """Put these in place of the last files of this kind. None stands for a name that must be free.

    A receipt tells which files may go: those written for this `owner`, or for one whose name begins with
    it, and unchanged since. Whatever else is in the way is set aside.
    """
    receipt = f".episweep-{kind}.json"
    try:
        last, foreign = _Receipt.model_validate_json(folder.read(receipt) or b""), []
    except ValidationError:
        last, foreign = _Receipt(owner=[], hashes={}), [receipt] * folder.exists(receipt)
    new = {name: _hash(content) for name, content in files.items() if content is not None}
    # A receipt may have come with somebody's results, and must not reach through their links.
    outdated = [name for name in last.hashes if name not in files and not folder.leads_out(name)]
    ours: dict[str, str] = {}
    for name in [*files, *outdated]:
        found = _hash_of(folder, name)
        is_unchanged = found in last.hashes.get(name, ())
        if found and (found == new.get(name) or (is_unchanged and last.owner[: len(owner)] == list(owner))):
            ours[name] = found
        elif found and (name in files or is_unchanged):
            foreign.append(name)
    SetAside(folder, say).move(foreign)

    def note(*states: Mapping[str, str]) -> None:
        hashes = {name: [each[name] for each in states if name in each] for state in states for name in state}
        folder.write(receipt, _Receipt(owner=list(owner), hashes=hashes).model_dump_json().encode())

    note(ours, new)
    for name in ours.keys() - new.keys():
        folder.delete(name)
    for name, content in files.items():
        if content is not None:
            folder.write(name, content)
    note(new)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hash_of(folder: Folder, name: str) -> str | None:
    path = folder.local_path(name)
    if path and (path.is_symlink() or (path.exists() and not path.is_file())):
        return "no plain file"
    content = folder.read(name)
    return None if content is None else _hash(content)
