"""Writes down what has happened: records, the manifest, and the clearing of files that are outlived."""

import re
import time
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import Literal

from cluster.storage import Folder
from search.planning.schedule import Schedule
from search.store import schema
from search.store.manifest import Manifest
from search.store.records import Record, write_records
from search.store.results import write_manifest
from search.tuning.standing import ended_from

_MANIFEST_SECONDS = 1.0
_MANIFEST_SHARE = 0.02
"""Of the driver's time, at most, since a large study's manifest is slow to write."""


class Ledger:
    def __init__(self, folder: Folder, schedule: Schedule) -> None:
        self._folder = folder
        self._schedule = schedule
        self._manifest = schedule.design.manifest()
        self._next_write = 0.0
        self._is_stale = True
        self.checkpoints = self._ids_in(schema.CHECKPOINTS)
        """The trials that may have a checkpoint."""
        self.counts: Counter[str] = Counter()
        """This run's records, by status."""

    def enter(self, records: Sequence[Record], checkpointed: Collection[str] = ()) -> None:
        """Store the records. Only then does the schedule hear of them."""
        self.checkpoints.update(checkpointed)
        if not records:
            return
        write_records(self._folder, records)
        self._is_stale = True
        schedule = self._schedule
        for record in records:
            wanted = schedule.wanted.get(record.trial_id)
            cells = [slot.cell for slot in wanted.slots] if wanted and record.stage == "final" else []
            rivals = {schedule.best[cell][2] for cell in cells if cell in schedule.best}
            schedule.finish(record.trial_id, ended_from(record, schedule.design.study))
            self.counts[record.status] += 1
            for beaten in rivals - {schedule.best[cell][2] for cell in cells if cell in schedule.best}:
                self._drop_model(beaten)
            if record.trial_id in self.checkpoints:
                self._drop_checkpoint(record.trial_id)

    def refresh(self) -> None:
        """Bring the manifest up to date, unless it was written a moment ago."""
        if self._is_stale and time.monotonic() >= self._next_write:
            start = time.monotonic()
            self._write_manifest("running", "")
            self._next_write = start + max(_MANIFEST_SECONDS, (time.monotonic() - start) / _MANIFEST_SHARE)
            self._is_stale = False

    def close(self, state: Literal["done", "stopped"], reason: str) -> Manifest:
        finals = [slot for slot in self._schedule.slots() if slot.stage == "final"]
        kept, best = self._ids_in(schema.WEIGHTS) | self._ids_in(schema.SAMPLES), self._schedule.best
        # After a change of metric a cell's best seed may have no model, and then the old one stays.
        losers = {slot.trial_id for slot in finals if slot.cell in best and best[slot.cell][2] in kept}
        for trial_id in (losers & kept & self._schedule.ended.keys()) - {each[2] for each in best.values()}:
            self._drop_model(trial_id)
        if state == "done":
            for trial_id in self._ids_in(schema.CHECKPOINTS):
                self._drop_checkpoint(trial_id)
        return self._write_manifest(state, reason)

    def _write_manifest(self, state: str, reason: str) -> Manifest:
        budgets = {tuning.position: tuning.budget for tuning in self._schedule.tunings.values()}
        cells = [
            cell.model_copy(update={"tuning_trials": budgets.get(position, 0)})
            for position, cell in enumerate(self._manifest.cells)
        ]
        update = {"state": state, "reason": reason, "cells": cells, "slots": list(self._schedule.slots())}
        manifest = self._manifest.model_copy(update=update)
        write_manifest(self._folder, manifest)
        return manifest

    def _ids_in(self, folder: str) -> set[str]:
        """Files with other names are the user's own."""
        stems = (PurePosixPath(name).stem for name in self._folder.list(folder))
        return {stem for stem in stems if re.fullmatch("[0-9a-f]{24}", stem)}

    def _drop_model(self, trial_id: str) -> None:
        self._folder.delete(schema.weights_file(trial_id))
        self._folder.delete(schema.sample_file(trial_id))

    def _drop_checkpoint(self, trial_id: str) -> None:
        self._folder.delete(schema.checkpoint_file(trial_id))
        self.checkpoints.discard(trial_id)
