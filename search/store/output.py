"""Opening an output for a run: it is locked, and nothing that it holds is lost or wrongly trusted."""

import json
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

from cluster.storage import Folder
from search.errors import StudyError
from search.store import schema
from search.store.damage import damaged_trial_files, parquet_in
from search.store.errors import DamagedFileError
from search.store.index import write_index
from search.store.lock import Lock, locked
from search.store.manifest import Manifest
from search.store.record_files import list_record_files
from search.store.records import withdraw
from search.store.results import read_manifest
from search.terminal import printable

_NAMES_SHOWN = 5
_TABLE = re.compile(
    rf"{schema.TABLES}/(comparison|by_\w+|settings|pareto|effects)\.(csv|json|parquet|md|tex)"
)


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
    folder.check_writable()
    with locked(folder) as lock:
        folder.clear_partial_files()
        aside = _SetAside(folder, say)
        previous = _previous_manifest(folder, aside)
        if previous is None and not list_record_files(folder):
            names = _summaries(folder) + _existing(folder, schema.INDEX, schema.POINTS)
            aside.move(names, f"{folder} holds files that the run would replace")
        elif previous and previous.name != study_name:
            names = _summaries(folder)
            aside.copy(schema.MANIFEST)
            what = f"{folder} holds another study, {previous.name!r}"
            aside.move(names, what, "Its records stay, and running it here again brings its tables back.")
            if not names:
                aside.say(f"{what}. Its records stay, and its manifest is kept in {aside.path}.")
        _set_damage_aside(folder, aside)
        yield Output(folder, previous, lock)


class _SetAside:
    """A new folder under `set-aside/`, which keeps files under the names that they had."""

    def __init__(self, folder: Folder, say: Callable[[str], None]) -> None:
        self._folder, self._say = folder, say
        self._root = f"{schema.SET_ASIDE}/{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        self.path = folder.path(self._root)

    def say(self, note: str) -> None:
        self._say(printable(f"note: {note}"))

    def copy(self, name: str) -> None:
        self._folder.write(f"{self._root}/{name}", self._folder.read(name) or b"")

    def move(self, names: Sequence[str], cause: str, outcome: str = "") -> None:
        if not names:
            return
        for name in names:
            self.copy(name)
            self._folder.delete(name)
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        self.say(f"{cause}: moved {', '.join(names[:_NAMES_SHOWN])}{more} to {self.path}. {outcome}".rstrip())


def _previous_manifest(folder: Folder, aside: _SetAside) -> Manifest | None:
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


def _summaries(folder: Folder) -> list[str]:
    """The files that a run writes anew as it ends."""
    tables = sorted(filter(_TABLE.fullmatch, folder.list(schema.TABLES)))
    return tables + _existing(folder, schema.TRIALS, schema.CURVES)


def _existing(folder: Folder, *names: str) -> list[str]:
    return list(filter(folder.exists, names))


def _set_damage_aside(folder: Folder, aside: _SetAside) -> None:
    aside.move(write_index(folder), "damaged records", "Their trials run again.")
    if predictions := damaged_trial_files(folder, schema.PREDICTIONS):
        # The records go first, so that a kill in between leaves no record without its predictions.
        trial_ids = {PurePosixPath(name).stem.partition("-")[0] for name in predictions}
        withdraw(folder, trial_ids, "its predictions were damaged")
        aside.move(predictions, "damaged predictions", "Their trials run again.")
    for part, outcome in (
        (schema.CHECKPOINTS, "Their trials start from the first epoch."),
        (schema.WEIGHTS, "`export` trains those models again."),
        (schema.SAMPLES, "The report goes without their pictures."),
    ):
        aside.move(damaged_trial_files(folder, part), f"damaged {part}", outcome)
    if folder.exists(schema.POINTS) and parquet_in(folder, schema.POINTS) is None:
        aside.move([schema.POINTS], "damaged points", "Optuna proposes them again.")
