"""Opening an output for a run: it is locked, and nothing that it holds is lost or wrongly trusted."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

from cluster.publishing import SetAside
from cluster.storage import Folder
from search.errors import StudyError
from search.store import schema
from search.store.damage import damaged_trial_files, has_column
from search.store.errors import DamagedFileError
from search.store.index import write_index
from search.store.lock import Lock, locked
from search.store.manifest import Manifest
from search.store.record_files import list_record_files
from search.store.records import withdraw
from search.store.results import read_manifest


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
            if folder.exists(name) and not has_column(folder, name, column):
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
