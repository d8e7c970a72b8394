"""Argilla's exports: a record holds its fields, a model's suggestions, and each annotator's responses."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

from data_prep.layouts import answers
from data_prep.literals import parsed
from data_prep.notes import Notes
from data_prep.spec import DataSpec

_SIGN = re.compile(r".+\.responses\.users|.+-suggestion-metadata")
_UNSUBMITTED = ("draft", "discarded", "pending", "default", "edited")
_NO_DATA = re.compile(
    r"(.+[-.])?(responses|suggestions?)([-.].+)?|(annotation|prediction)(_agent)?|vectors?(\..+)?"
    r"|fields|status|_server_id|(inserted|updated)_at|multi_label|explanation|metrics"
)


def recognises(first: Mapping[str, Any]) -> bool:
    has_keys = {"_server_id", "status"} <= first.keys() or {"annotation", "annotation_agent"} <= first.keys()
    return has_keys or any(map(_SIGN.fullmatch, first))


def rows(
    records: Iterable[dict[str, Any]], name: str, spec: DataSpec, notes: Notes
) -> Iterator[dict[str, Any]]:
    records = list(records)
    notes.add(f"{name} is read as an Argilla export. Suggestions do not count.")
    # `to_json` gives no response a status. Only a completed record is known to have a submitted one.
    has_completed = any(record.get("status") == "completed" for record in records)
    tasks, named = [], spec.named_columns()
    for number, record in enumerate(records, 1):
        given: dict[str, list[list[str]]] = {}
        is_judged, place = False, f"row {number} of {name}"
        for question, response in _responses(record):
            value, status = response.get("value"), response.get("status")
            if str(status or (has_completed and record.get("status"))).lower() in _UNSUBMITTED:
                notes.tally("Answers that are drafts, discarded or pending, so give no label", place)
                continue
            if not status:
                notes.tally("Answers with no status, which count as submitted", place)
            is_judged = True
            items = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
            # Spans and rankings are lists of records, and give no class.
            if labels := [str(item) for item in items if not isinstance(item, dict)]:
                given.setdefault(question, []).append(labels)
        own = (key for key in record if key in named or not _NO_DATA.fullmatch(key))
        data = {key: record[key] for key in own if f"{key}-suggestion" not in record}
        tasks.append(answers.Task(data | answers.mapping(parsed(record.get("fields"))), given, is_judged))
    questions = list(dict.fromkeys(question for task in tasks for question in task.answers))
    return answers.rows(tasks, questions or ["label"], name, spec, notes)


def _responses(record: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each question's responses: nested, flattened, and in the two forms of Argilla 1."""
    for key, cell in record.items():
        if key == "responses":
            for question, own in answers.mapping(parsed(cell)).items():
                yield from ((question, each) for each in answers.objects(own))
        elif key.endswith(".responses") and isinstance(values := parsed(cell), list):
            for value, status in zip_longest(values, parsed(record.get(f"{key}.status")) or ()):
                yield key.removesuffix(".responses"), {"value": value, "status": status}
        elif f"{key}-suggestion" in record:
            yield from ((key, each) for each in answers.objects(parsed(cell)))
        elif key == "annotation" and cell not in (None, ""):
            yield key, {"value": parsed(cell), "status": record.get("status")}
