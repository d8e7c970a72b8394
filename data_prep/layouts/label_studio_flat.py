"""Label Studio's JSON-MIN and CSV exports: a row for each annotation, and a column for each question."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from data_prep.layouts.label_studio import labels_in
from data_prep.literals import parsed
from data_prep.notes import Notes
from data_prep.spec import NOT_LABELLED, DataSpec

_BOOKKEEPING = {"annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_SPANS = re.compile(r"""\[\{["'](start|end)["']:""")
_SAMPLE_ROWS = 1000


def recognises(first: Mapping[str, Any]) -> bool:
    return {"annotator", "annotation_id", "lead_time"} <= first.keys()


def rows(
    records: Iterable[dict[str, Any]], name: str, spec: DataSpec, notes: Notes
) -> Iterator[dict[str, Any]]:
    notes.add(f"{name} is read as a Label Studio export.")
    named, records = spec.named_columns(), iter(records)
    sample = list(islice(records, _SAMPLE_ROWS))
    spans = {key for record in sample for key, value in record.items() if _SPANS.match(str(value))}
    # Columns that go by number must keep their places.
    unused = set() if any(map(str.isdecimal, named)) else (_BOOKKEEPING | spans) - named
    uploaded = {key for record in map(_filled, sample) if "annotation_id" not in record for key in record}
    questions = {key: None for record in sample for key in record if key not in uploaded}
    previous = None
    for number, record in enumerate(chain(sample, records), 1):
        if (task := record.get("id")) and task == previous:
            notes.tally(
                "Further annotations of a task, each a row of its own (the JSON export gives one row a task)",
                f"row {number} of {name}",
            )
        previous = task
        if spec.several_labels == "multi" and "annotation_id" not in _filled(record):
            record = record | dict.fromkeys(questions, NOT_LABELLED) | _filled(record)
        yield {key: _plain(value) for key, value in record.items() if key not in unused}


def _filled(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None and str(value).strip()}


def _plain(cell: Any) -> Any:
    """One choice stands bare, but several, a taxonomy and a rating stay wrapped as results."""
    value = parsed(cell)
    results = value if isinstance(value, list) else [value]
    return [label for result in results if isinstance(result, dict) for label in labels_in(result)] or cell
