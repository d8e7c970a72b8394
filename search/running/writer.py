"""Writes to the output in the background, so that a slow store keeps no worker waiting."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import TypeVar

from cluster.storage import Folder
from search.planning.cells import Point
from search.store import schema
from search.store.index import IndexKeeper
from search.store.manifest import Manifest, write_manifest
from search.store.output import Output
from search.store.records import Record, replacing, write_points, write_records
from search.store.rescoring import Gatherer
from search.vocabulary import TrialsWithFiles
from search.workers.backend import Stop

_DELETING_AT_ONCE = 16

T = TypeVar("T")


@dataclass(frozen=True)
class Stored:
    """The answer to `Writer.store`."""

    reports: Sequence[Sequence[Record]]
    """The records of each job. None of them if the write failed."""


def trials_with_files(folder: Folder) -> TrialsWithFiles:
    def ids_in(part: str) -> set[str]:
        """Files with other names are the user's own."""
        stems = (PurePosixPath(name.split("/")[1]).stem for name in folder.list(part))
        return {stem for stem in stems if re.fullmatch("[0-9a-f]{24}", stem)}

    return TrialsWithFiles(ids_in(schema.CHECKPOINTS), ids_in(schema.WEIGHTS) | ids_in(schema.SAMPLES))


class Writer:
    """Records, the manifest with the index, and deletions have threads of their own."""

    def __init__(
        self, output: Output, post: Callable[[Stored | Stop], None], outdated: Mapping[str, Sequence[float]]
    ) -> None:
        self.manifest_seconds = 0.0
        """The processor time that the last one took."""
        self._output = output
        self._folder = output.folder
        self._post = post
        self._outdated = outdated
        self._gatherer = Gatherer(output.folder)
        self._index = IndexKeeper(output.folder)
        self._records = ThreadPoolExecutor(1, "records")
        self._others = ThreadPoolExecutor(1, "manifest")
        self._deletions = ThreadPoolExecutor(_DELETING_AT_ONCE, "deletions")
        self._describing: Future[None] | None = None
        self._points_written = 0
        self._bug: BaseException | None = None

    def store(self, reports: Sequence[Sequence[Record]]) -> None:
        """Write them as one file."""

        def write() -> None:
            records = [record for records in reports for record in records]
            name = write_records(self._folder, records + replacing(records, self._outdated))
            self._output.check()
            self._submit(self._others, partial(_if_possible, self._index.update, [name]))
            self._submit(self._others, partial(self._gatherer.add, records))

        self._submit(self._records, write).add_done_callback(
            lambda written: self._post(Stored(() if written.exception() else reports))
        )

    def describe(self, manifest: Manifest, points: Mapping[str, Point]) -> None:
        """Write the manifest and Optuna's points, in place of any that still wait to be written."""
        if self._describing is not None:
            self._describing.cancel()
        self._describing = self._submit(self._others, partial(self._describe, manifest, dict(points)))

    def delete(self, outlived: TrialsWithFiles) -> None:
        names = [
            name(trial_id)
            for trial_id in outlived.model
            for name in (schema.weights_file, schema.sample_file)
        ]
        for name in [*names, *map(schema.checkpoint_file, outlived.checkpoint)]:
            self._submit(self._deletions, partial(_if_possible, self._folder.delete, name))
        for name in map(schema.working_folder, outlived.checkpoint):
            self._submit(self._deletions, partial(self._folder.delete_local_folder, name))

    def describe_now(self, manifest: Manifest, points: Mapping[str, Point]) -> None:
        """As `describe`, but after the records that were given before, and raising what goes wrong."""
        for thread in (self._records, self._others):
            thread.submit(lambda: None).result()
        if self._bug:
            raise self._bug
        self._output.check()
        self._gatherer.flush()
        self._describe(manifest, points)

    def close(self) -> None:
        self._records.shutdown()
        self._others.shutdown()
        self._deletions.shutdown()

    def _describe(self, manifest: Manifest, points: Mapping[str, Point]) -> None:
        start = time.thread_time()
        if len(points) > self._points_written:
            write_points(self._folder, points)
            self._points_written = len(points)
        write_manifest(self._folder, manifest)
        self.manifest_seconds = time.thread_time() - start

    def _submit(self, thread: ThreadPoolExecutor, write: Callable[[], None]) -> Future[None]:
        def attempt() -> None:
            try:
                self._output.check()
                write()
            except BaseException as error:
                self._bug = self._bug if isinstance(error, OSError) else error
                self._post(Stop(f"cannot write: {error}"))
                raise

        return thread.submit(attempt)


def _if_possible(tidy: Callable[[T], None], argument: T) -> None:
    """The index only saves time and a deletion only saves space, so neither is worth stopping the run for."""
    with suppress(OSError):
        tidy(argument)
