"""Reading an output folder: the current study's trials and what they left."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from cluster.storage import Folder
from models.metrics.ranking import aurc
from search.errors import StudyError
from search.store import schema
from search.store.errors import DamagedFileError
from search.store.manifest import Manifest, Slot
from search.store.records import counted, read_records, warn_of_damage
from search.store.versions import earlier_versions, joined_versions

_SLOT_TYPES = (pa.string(), pa.int64(), pa.int64(), pa.string(), pa.int64(), pa.int64())
_BULKY = ("curves", "traceback")


def read_manifest(folder: Folder) -> Manifest | None:
    content = folder.read(schema.MANIFEST)
    return None if content is None else parse_manifest(content, folder.path(schema.MANIFEST))


def parse_manifest(content: bytes, name: str) -> Manifest:
    try:
        fields = json.loads(content)
        schema.check_format(fields["format"], name)
        return Manifest.model_validate(fields)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, ValidationError) as error:
        raise DamagedFileError(
            f"{name} is not a manifest of episweep's, or is damaged. "
            "`episweep run` makes a damaged one again from the study file, and keeps the trials"
        ) from error


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    folder.write(schema.MANIFEST, manifest.model_dump_json().encode())


class Results:
    """A snapshot of an output folder or URI. It is safe to take while the study runs."""

    def __init__(self, out: str | Path | Folder) -> None:
        self.folder = out if isinstance(out, Folder) else Folder(out)
        manifest = read_manifest(self.folder)
        if manifest is None:
            raise StudyError(f"{out} holds no study: it has no {schema.MANIFEST}")
        self.manifest = manifest

    @cached_property
    def trials(self) -> pa.Table:
        """A row a slot, with its record's lighter columns. `status` is `pending` where there is none."""
        return self.select([name for name in schema.RECORD.names if name not in _BULKY])

    def select(self, columns: Sequence[str]) -> pa.Table:
        """A row a slot, in the manifest's order: the slot's fields, `status`, and these of its record."""
        slots = self.manifest.slots
        table = pa.table(
            {
                name: pa.array([slot[position] for slot in slots], kind)
                for position, (name, kind) in enumerate(zip(Slot._fields, _SLOT_TYPES, strict=True))
            }
        )
        extra = [name for name in columns if name not in (*Slot._fields, "status")]
        needed = list(dict.fromkeys(["trial_id", "status", "ended", *extra]))
        records = counted(read_records(self.folder, needed))
        if "versions" in extra and (earlier := earlier_versions(self.manifest)):
            versions = pc.fill_null(records["versions"], json.dumps(earlier))
            records = records.drop_columns("versions").append_column("versions", versions)
        records = records.take(pc.index_in(table["trial_id"], records["trial_id"].combine_chunks()))
        table = table.append_column("status", pc.fill_null(records["status"], "pending"))
        for name in extra:
            table = table.append_column(name, records[name])
        return table

    @property
    def versions(self) -> dict[str, str]:
        """Of the libraries that the trials ran under, and the revision of each encoder."""
        noted = pc.unique(self.trials["versions"]).drop_null().to_pylist()
        return self.manifest.versions | joined_versions(map(json.loads, noted))

    def scores(self, split: str, metric: str) -> pa.ChunkedArray:
        """One metric for each row of `trials`, on `validation` or `test`; null where it is missing."""
        found = pc.map_lookup(self.trials[split], pa.scalar(metric), "first")
        if (split, metric) != ("test", "aurc"):
            return found
        # Trials from before it was recorded still have the predictions that it follows from.
        rows = zip(
            found.to_pylist(),
            *self.trials.select(["trial_id", "stage", "status"]).to_pydict().values(),
            strict=True,
        )
        filled = [
            self._aurc(trial_id) if (score, *state) == (None, "final", "ok") else score
            for score, trial_id, *state in rows
        ]
        return pa.chunked_array([filled], pa.float64())

    def _aurc(self, trial_id: str) -> float | None:
        if (table := self.predictions(trial_id, ["label", "prediction", "probabilities"])) is None:
            return None
        confidence = pc.list_flatten(table["probabilities"]).to_numpy().reshape(len(table), -1).max(axis=1)
        wrong = pc.not_equal(table["label"], table["prediction"]).to_numpy()
        return float(aurc(confidence, wrong, np.full(len(table), 1 / len(table))))

    def predictions(self, trial_id: str, columns: list[str] | None = None) -> pa.Table | None:
        """A final trial's answers on each test row (`schema.PREDICTION`)."""
        return self._table(schema.predictions_file(trial_id), columns)

    def sample(self, trial_id: str) -> pa.Table | None:
        """Some test rows' `h` (`schema.SAMPLE`). Kept for each cell's best seed on validation."""
        return self._table(schema.sample_file(trial_id), None)

    def _table(self, name: str, columns: list[str] | None) -> pa.Table | None:
        content = self.folder.read(name)
        try:
            return None if content is None else schema.from_parquet(content, self.folder.path(name), columns)
        except DamagedFileError:
            warn_of_damage(self.folder, name)
            return None
