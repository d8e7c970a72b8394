"""The files that are derived from the records, for pandas or DuckDB. Each can be made again."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cluster.publishing import publish
from cluster.storage import Folder
from models.metrics.declared import METRICS, returned_key
from search.store import schema
from search.store.index import write_index
from search.store.rescoring import Rescorer
from search.store.results import Results
from search.terminal import tell

_LAST = ("error", "host", "pid", "device", "gpu_ids", "threads", "fused", "versions")


def write_derived(folder: Folder, rescorer: Rescorer | None = None) -> None:
    write_index(folder)
    results = Results(folder, rescorer)
    tables = {schema.TRIALS: _trials_table, schema.CURVES: _curves_table}
    files = {name: schema.to_parquet(table(results)) for name, table in tables.items()}
    publish(folder, "trials", files, tell, [results.manifest.name])


def _trials_table(results: Results) -> pa.Table:
    """A row for each ended trial of the current study, with a column for each setting and score."""
    manifest = results.manifest
    has_ended = pc.not_equal(results.trials["status"], "pending")
    trials = results.trials.filter(has_ended)
    first = ("trial_id", "stage", "status", "seed", "seconds", "repeat", "number", "cell")
    columns = {name: trials[name] for name in first}
    columns["dataset"] = pa.array([cell.dataset for cell in manifest.cells]).take(trials["cell"])
    if "variant" in manifest.axes:
        columns["variant"] = _column([cell.axes["variant"] for cell in manifest.cells]).take(trials["cell"])

    encoded = trials["settings"].combine_chunks().dictionary_encode()
    settings = [json.loads(text) for text in encoded.dictionary.to_pylist()]
    own = {*schema.RECORD.names, *columns} - {"validation"}
    for name in dict.fromkeys(name for values in settings for name in values):
        column = _column([values.get(name) for values in settings]).take(encoded.indices)
        columns[f"setting_{name}" if name in own else name] = column

    columns |= {name: scores.filter(has_ended) for name, scores in _scores(results)}
    last = ("epochs_run", "train_labels", "validation_labels", *_LAST)
    return pa.table(columns | {name: trials[name] for name in last})


def _scores(results: Results) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The built-in metrics that the records hold, those that the study names, and all of a function's."""
    manifest = results.manifest
    further = {
        (f"test_{name}", test.part): None
        for info in manifest.datasets.values()
        for name, test in info.tests.items()
    }
    found: dict[str, pa.ChunkedArray] = {}
    for prefix, split in [("val", "validation"), ("test", "test"), *further]:
        keys = pc.unique(results.trials[split.partition(":")[0]].combine_chunks().keys).to_pylist()
        held = [metric for key in keys if schema.score_key(metric := key.rpartition("/")[2], split) == key]
        held = (
            [each for each in held if each in METRICS]
            if manifest.has_data
            else [returned_key(key, True) for key in keys]
        )
        for metric in dict.fromkeys([*held, *manifest.named_metrics]):
            scores, name = results.scores(split, metric), f"{prefix}_{manifest.typed(metric)}"
            if scores.null_count < len(scores):
                # Two data sets may each have a test set of this name.
                found[name] = pc.coalesce(found.get(name, scores), scores)
    yield from found.items()


def _column(values: Sequence[Any]) -> pa.Array:
    """Typed where the values share a type. Lists, and mixtures such as 5 and `all`, become text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({bool}, {str}) or kinds <= {int, float}:
        return pa.array(values)
    return pa.array([value if isinstance(value, str | None) else json.dumps(value) for value in values])


def _curves_table(results: Results) -> pa.Table:
    """A row for each trial and epoch, with a column for each loss term and validation score."""
    trials = results.select(["curves"])
    curves = dict(zip(trials["trial_id"].to_pylist(), trials["curves"].to_pylist(), strict=True))
    parts = [pa.table({"trial_id": pa.array([], pa.string()), "epoch": pa.array([], pa.int64())})]
    rows: list[dict[str, Any]] = []
    for position, (trial_id, text) in enumerate(curves.items(), 1):
        rows += [
            {"trial_id": trial_id, **row, "epoch": int(row["epoch"])} for row in json.loads(text or "[]")
        ]
        if rows and (len(rows) > 20_000 or position == len(curves)):
            parts.append(pa.Table.from_struct_array(pa.array(rows)))
            rows = []
    table = pa.concat_tables(parts, promote_options="permissive")
    typed = {f"val_{key}": f"val_{own.name}" for key, own in results.manifest.own_metrics.items()}
    return table.rename_columns([typed.get(name, name) for name in table.column_names])
