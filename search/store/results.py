"""Reading an output folder: the current study's trials and what they left."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cluster.storage import Folder
from models.metrics.declared import metric_of
from search.errors import StudyError
from search.store import schema
from search.store.manifest import Slot, earlier_versions, joined_versions, read_manifest
from search.store.records import counted, ranking_scores, read_records, read_trial_file
from search.store.rescoring import Rescorer

_SLOT_TYPES = (pa.string(), pa.int64(), pa.int64(), pa.string(), pa.int64(), pa.int64(), pa.float64())
_BULKY = ("curves", "traceback")

_LINES, _LONGEST_LINE = 10, 300
_STYLES = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


def no_value(metric: str) -> str:
    return f"the metric {metric_of(metric).title} is no finite number on the validation rows"


class Results:
    """A snapshot of an output folder or URI. It is safe to take while the study runs."""

    def __init__(self, out: str | Path | Folder, rescorer: Rescorer | None = None) -> None:
        self.folder = out if isinstance(out, Folder) else Folder(out)
        manifest = read_manifest(self.folder)
        if manifest is None:
            raise StudyError(f"{out} holds no study: it has no {schema.MANIFEST}")
        self.manifest = manifest
        self.rescorer = rescorer or Rescorer(self.folder)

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
        ranking = [*self.manifest.metrics, *filter(None, [self.manifest.tuned_on])]
        if ranking := [metric for metric in ranking if metric_of(metric).on_request]:
            needed = list(dict.fromkeys([*needed, "validation", "test", "error"]))
        records = counted(read_records(self.folder, needed))
        for metric in ranking:
            records = self._failed_without(metric, records)
        if "versions" in extra and (earlier := earlier_versions(self.manifest)):
            versions = pc.fill_null(records["versions"], json.dumps(earlier))
            records = records.drop_columns("versions").append_column("versions", versions)
        records = records.take(pc.index_in(table["trial_id"], records["trial_id"].combine_chunks()))
        table = table.append_column("status", pc.fill_null(records["status"], "pending"))
        for name in extra:
            table = table.append_column(name, records[name])
        return table

    def _failed_without(self, metric: str, records: pa.Table) -> pa.Table:
        """As the schedule counts them: a trial fails for the study that cannot rank it."""
        attempts = list(zip(records["trial_id"].to_pylist(), records["ended"].to_pylist(), strict=True))
        known = pa.array(self.rescorer.scores("validation", metric, attempts, only_known=True), pa.float64())
        scores = pc.coalesce(ranking_scores(records, metric, self.manifest.has_data), known)
        is_ranked = pc.fill_null(pc.is_finite(scores), True)
        if metric != (self.manifest.tuned_on or self.manifest.metrics[0]):
            is_ranked = pc.or_(is_ranked, pc.equal(records["status"], "pruned"))
        error = pc.if_else(is_ranked, records["error"], pc.fill_null(records["error"], no_value(metric)))
        status = pc.if_else(is_ranked, records["status"], "failed")
        return (
            records.drop_columns(["status", "error"])
            .append_column("status", status)
            .append_column("error", error)
        )

    @property
    def versions(self) -> dict[str, str]:
        """Of the libraries that the trials ran under, and the revision of each encoder."""
        noted = pc.unique(self.trials["versions"]).drop_null().to_pylist()
        return self.manifest.versions | joined_versions(map(json.loads, noted))

    def scores(self, split: str, metric: str) -> pa.ChunkedArray:
        """One metric for each row of `trials`; null where it is missing.

        `split` is `validation`, `test` or the part of a further test set. What a final trial's record lacks
        is worked out from its stored answers.
        """
        column, key = self.trials[split.partition(":")[0]], schema.score_key(metric, split)
        found = pc.map_lookup(column, pa.scalar(key), "first")
        if metric_of(metric).geometry or metric_of(metric).needs_unknown:
            return found
        lacks = pc.and_(found.is_null(), pc.is_in(self.trials["status"], pa.array(["ok", "pruned"])))
        for stage in ("final", "tune") if split == "validation" else ("final",):
            rows = pc.and_(lacks, pc.equal(self.trials["stage"], stage)).combine_chunks()
            if rows.true_count:
                columns = self.trials.select(["trial_id", "ended"]).filter(rows).to_pydict().values()
                attempts = list(zip(*columns, strict=True))
                added = self.rescorer.scores(split, metric, attempts, stage == "tune")
                found = pc.replace_with_mask(found, rows, pa.array(added, pa.float64()))
        return found

    def predictions(
        self, trial_id: str, columns: list[str] | None = None, part: str = "test"
    ) -> pa.Table | None:
        """A final trial's answers on each test row (`schema.PREDICTION`)."""
        return read_trial_file(self.folder, schema.predictions_file(trial_id, part), columns)

    def sample(self, trial_id: str) -> pa.Table | None:
        """Some test rows' `h` (`schema.SAMPLE`). Kept for each cell's best seed on validation."""
        return read_trial_file(self.folder, schema.sample_file(trial_id), None)


def last_lines(folder: Folder, trial_id: str) -> list[str]:
    """Of a trial's log, as a terminal would have left them: of a progress bar, the last state."""
    text = (folder.read(schema.log_file(trial_id)) or b"").decode(errors="replace")
    lines = (line.rstrip().rpartition("\r")[2] for line in _STYLES.sub("", text).split("\n"))
    return [line[:_LONGEST_LINE] for line in lines if line.strip()][-_LINES:]
