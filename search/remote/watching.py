"""`status` and `watch`, wherever the output lies: in a folder, in a bucket or on a cluster's head."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow.compute as pc

from cluster.fetching import AnySource
from cluster.storage import Folder
from search import monitoring
from search.monitoring import Status
from search.remote.pulling import copy_files, manifest_of, opened
from search.store import schema
from search.store.records import read_records
from search.store.rescoring import read_sensitivities
from search.terminal import tell

_PATIENCE = 60.0
"""Seconds that a run which has just been started may take to write its manifest."""
_LOOKS_SHARE = 0.1
"""Of the time, at most, since looking takes from the run that is looked at."""


def status(
    out: str | Path | None = None, *, cluster: str | Path | None = None, address: str | None = None
) -> Status:
    """How far a study has come, also while it runs.

    `out` is a folder, a URI, `LAUNCH.yaml:FOLDER` on that cluster's head, or `LAUNCH.yaml` for the study
    submitted last. With `cluster` or `address` it is a folder on the head, or None for that study.
    """
    with _reached(out, cluster, address) as (_, current):
        return monitoring.status(current())


def watch(
    out: str | Path | None = None,
    *,
    cluster: str | Path | None = None,
    address: str | None = None,
    every: float = 2.0,
) -> Iterator[Status]:
    """The `status` every so many seconds, or less often if it is slow to get, until the run has ended."""
    with _reached(out, cluster, address) as (source, current):
        give_up = time.monotonic() + _PATIENCE
        if source.read(schema.MANIFEST) is None:
            tell(f"{source} holds no study yet. Waiting up to {_PATIENCE:g} s for its run to begin.")
            while time.monotonic() < give_up and source.read(schema.MANIFEST) is None:
                time.sleep(every)
        while True:
            start = time.monotonic()
            found = monitoring.status(current())
            seconds = time.monotonic() - start
            yield found
            if found.driver is None:
                return
            time.sleep(max(every, seconds / _LOOKS_SHARE))


@contextmanager
def _reached(
    out: str | Path | None, cluster: str | Path | None, address: str | None
) -> Iterator[tuple[AnySource, Callable[[], Folder]]]:
    """The output, and a function that gives a folder which holds it as it is now."""
    with opened(out, cluster, address) as source:
        if isinstance(source, Folder):
            yield source, lambda: source
            return
        with tempfile.TemporaryDirectory() as copy:
            yield source, partial(_refreshed, source, Folder(copy))


def _refreshed(source: AnySource, copy: Folder) -> Folder:
    """It fetches only what a status reads, and each trial's files only once."""
    state = dict(source.read_many({schema.LOCK: 0, schema.MANIFEST: 0}))
    manifest = manifest_of(source, state.get(schema.MANIFEST))
    held = copy.list()
    listed = source.list(schema.RECORDS) | source.list(schema.SCORES)
    copy_files(source, copy, dict(listed.items() - held.items()), progress=False)
    failed = read_records(copy, ["trial_id", "status"]).filter(pc.field("status") == "failed")
    logs = set(map(schema.log_file, failed["trial_id"].to_pylist())) - held.keys()
    copy_files(source, copy, dict.fromkeys(logs, 0), progress=False)
    if manifest.decide and manifest.has_data:
        # Verdicts need the predictions of only the latest trials, which are not yet summed up in `scores`.
        known = {key[0] for key, _ in read_sensitivities(copy, manifest.metrics[0], set())}
        finals = {slot.trial_id for slot in manifest.slots if slot.stage == "final"}
        lacking = set(map(schema.predictions_file, finals - known)) - held.keys()
        copy_files(source, copy, dict.fromkeys(lacking, 0), progress=False)
    for name in (schema.LOCK, schema.MANIFEST):
        copy.write(name, state.get(name, b""))
    return copy
