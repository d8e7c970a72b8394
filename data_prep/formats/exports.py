"""The exports of labelling tools as plain rows, in whichever format they were saved.

A tool is recognised by the file's first record. It gives a row for each record, so that predictions line up
with the file; one that is not to be used has no label.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import pyarrow as pa

from data_prep.formats import cells, columnar
from data_prep.formats.cells import Batch, as_list, parsed
from data_prep.names import LABEL_COLUMNS, fold
from data_prep.notes import Notes
from data_prep.spec import NOT_LABELLED, DataSpec

_Record = dict[str, Any]
_Layout = Callable[[Iterable[_Record], str, DataSpec, Notes], Iterator[_Record]]
"""Turns one tool's records into plain rows."""

_ARGILLA_SIGN = re.compile(r".+\.responses\.users|.+-suggestion-metadata")
_UNSUBMITTED = ("draft", "discarded", "pending", "default", "edited")
_ARGILLA_BOOKKEEPING = re.compile(
    r"(.+[-.])?(responses|suggestions?)([-.].+)?|(annotation|prediction)(_agent)?|vectors?(\..+)?"
    r"|fields|status|_server_id|(inserted|updated)_at|multi_label|explanation|metrics"
)
_CLASSIFYING = ("choices", "taxonomy", "rating")
_FLAT_BOOKKEEPING = {"annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_SPANS = re.compile(r"""\[\{["'](start|end)["']:""")
_SAMPLE_ROWS = 1000
_PRODIGY_ANSWERS = ("accept", "reject", "ignore")
_PRODIGY_ANNOTATION = ("label", "accept", "cats")
_PRODIGY_UNUSED = re.compile(r"answer|label_text|label_name|_.*", re.IGNORECASE)
"""Bookkeeping, and uploaded labels, which could be taken for the label column."""


def of_records(records: Iterator[Any], name: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    first = list(islice(records, 1))
    records = chain(first, records)
    if first and isinstance(first[0], dict) and (layout := _layout(first[0])):
        objects = (record if isinstance(record, dict) else {} for record in records)
        records = layout(objects, name, spec, notes)
    yield from cells.batches(records)


def of_table(batches: Iterator[Batch], name: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    first = list(islice(batches, 1))
    if first and _layout({column: "".join(own[:1].to_pylist()) for column, own in first[0].items()}):
        rows = (row for batch in chain(first, batches) for row in pa.table(batch).to_pylist())
        return of_records(rows, name, spec, notes)
    return chain(first, batches)


def of_arrow(batches: Iterator[pa.RecordBatch], name: str, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    first = list(islice(batches, 1))
    if first and _is_argilla(dict.fromkeys(first[0].schema.names)):
        # Its answers are lists of lists or of records, which no cell holds.
        rows = (row for batch in chain(first, batches) for row in batch.to_pylist())
        return of_records(rows, name, spec, notes)
    return of_table(columnar.convert(chain(first, batches)), name, spec, notes)


def _layout(first: Mapping[str, Any]) -> _Layout | None:
    if _is_argilla(first):
        return _argilla_rows
    if _is_label_studio(first):
        return _label_studio_rows
    if _is_flat_label_studio(first):
        return _flat_rows
    return _prodigy_rows if _is_prodigy(first) else None


class _Task(NamedTuple):
    data: _Record
    answers: dict[str, list[list[str]]]
    """For each question, the labels of each annotator who gave some."""
    is_judged: bool


def _answered_rows(
    tasks: Sequence[_Task], questions: Sequence[str], name: str, spec: DataSpec, notes: Notes
) -> Iterator[_Record]:
    """Each task's data, and a column for each question."""
    named = spec.named_columns()
    # The only question is the label, whatever it is called, and an uploaded label must not pass for it.
    is_label = len(questions) == 1 and fold(questions[0]) not in named
    usual = set().union(*LABEL_COLUMNS) if questions else set()
    uploaded = usual - {column.rpartition(".")[2] for column in named}
    for number, task in enumerate(tasks, 1):
        row = _without(task.data, uploaded)
        for question in questions:
            chosen = _agreed(task.answers.get(question, []), f"row {number} of {name}", notes)
            if spec.several_labels == "multi" and (question in task.answers or not task.is_judged):
                chosen = chosen or [NOT_LABELLED]
            row["label" if is_label else question] = chosen
        yield row


def _without(data: _Record, names: set[str]) -> _Record:
    kept = {key: value for key, value in data.items() if fold(key).rpartition(".")[2] not in names}
    return {key: _without(value, names) if isinstance(value, dict) else value for key, value in kept.items()}


def _objects(value: Any) -> list[_Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _mapping(value: Any) -> _Record:
    return value if isinstance(value, dict) else {}


def _agreed(answers: list[list[str]], place: str, notes: Notes) -> list[str]:
    votes = Counter(map(frozenset, answers)).most_common(2)
    if len(votes) > 1 and votes[0][1] == votes[1][1]:
        notes.tally("Tasks whose annotators are tied, so that they have no label", place)
        return []
    if len(votes) > 1:
        notes.tally("Tasks whose annotators differ, given the commonest answer", place)
    return next((answer for answer in answers if frozenset(answer) == votes[0][0]), [])


def _is_argilla(first: Mapping[str, Any]) -> bool:
    has_keys = {"_server_id", "status"} <= first.keys() or {"annotation", "annotation_agent"} <= first.keys()
    return has_keys or any(map(_ARGILLA_SIGN.fullmatch, first))


def _argilla_rows(records: Iterable[_Record], name: str, spec: DataSpec, notes: Notes) -> Iterator[_Record]:
    """A record of Argilla's holds its fields, a model's suggestions, and each annotator's responses."""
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
            items = [item for item in as_list(value) if item is not None]
            # Spans and rankings are lists of records, and give no class.
            if labels := [str(item) for item in items if not isinstance(item, dict)]:
                given.setdefault(question, []).append(labels)
        own = (key for key in record if key in named or not _ARGILLA_BOOKKEEPING.fullmatch(key))
        data = {key: record[key] for key in own if f"{key}-suggestion" not in record}
        tasks.append(_Task(data | _mapping(parsed(record.get("fields"))), given, is_judged))
    questions = list(dict.fromkeys(question for task in tasks for question in task.answers))
    return _answered_rows(tasks, questions or ["label"], name, spec, notes)


def _responses(record: Mapping[str, Any]) -> Iterator[tuple[str, _Record]]:
    """Each question's responses: nested, flattened, and in the two forms of Argilla 1."""
    for key, cell in record.items():
        if key == "responses":
            for question, own in _mapping(parsed(cell)).items():
                yield from ((question, each) for each in _objects(own))
        elif key.endswith(".responses") and isinstance(values := parsed(cell), list):
            for value, status in zip_longest(values, parsed(record.get(f"{key}.status")) or ()):
                yield key.removesuffix(".responses"), {"value": value, "status": status}
        elif f"{key}-suggestion" in record:
            yield from ((key, each) for each in _objects(parsed(cell)))
        elif key == "annotation" and cell not in (None, ""):
            yield key, {"value": parsed(cell), "status": record.get("status")}


def _is_label_studio(first: Mapping[str, Any]) -> bool:
    # A file made for importing leaves the annotations out where there are none.
    annotations = first.get("annotations", first.get("completions", first.get("predictions")))
    if not (isinstance(first.get("data"), dict) and isinstance(annotations, list)):
        return False
    return all(isinstance(annotation, dict) and "result" in annotation for annotation in annotations)


def _label_studio_rows(
    records: Iterable[_Record], name: str, spec: DataSpec, notes: Notes
) -> Iterator[_Record]:
    """Label Studio's JSON export: a task holds its data, and each annotator's results."""
    records = list(records)
    asked = {column.partition(".")[0] for column in spec.named_columns()} | {"id", "split"}
    tasks = [_label_studio_task(record, asked) for record in records]
    questions = list(dict.fromkeys(question for task in tasks for question in task.answers))
    notes.add(f"{name} is read as a Label Studio export. Predictions, drafts and skipped tasks do not count.")
    if not questions:
        notes.add("None of its annotations gives a text a class.")
        # Before anyone has annotated, the only labels are those that were uploaded with the texts.
        if len(_mapping(records[0].get("data"))) < 2 or any(task.is_judged for task in tasks):
            questions = ["label"]
    return _answered_rows(tasks, questions, name, spec, notes)


def _labels_in(value: Mapping[str, Any]) -> list[str]:
    """The labels of one result. A path in a taxonomy becomes `parent/child`."""
    found: Any = next((value[kind] for kind in _CLASSIFYING if value.get(kind) is not None), [])
    return ["/".join(map(str, item)) if isinstance(item, list) else str(item) for item in as_list(found)]


def _label_studio_task(record: Mapping[str, Any], asked: set[str]) -> _Task:
    """An annotation marked as ground truth silences the rest."""
    annotations = _objects(record.get("annotations", record.get("completions")))
    annotations = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    given: dict[str, list[list[str]]] = {}
    for annotation in [each for each in annotations if each.get("ground_truth")] or annotations:
        for result in _objects(annotation.get("result")):
            value = _mapping(result.get("value"))
            # A result with a `start` is about a span, not the whole text.
            if "start" not in value and (labels := _labels_in(value)):
                given.setdefault(str(result.get("from_name", "label")), []).append(labels)
    data = {key: value for key, value in record.items() if key in asked} | _mapping(record.get("data"))
    return _Task(data, given, bool(annotations))


def _is_flat_label_studio(first: Mapping[str, Any]) -> bool:
    return {"annotator", "annotation_id", "lead_time"} <= first.keys()


def _flat_rows(records: Iterable[_Record], name: str, spec: DataSpec, notes: Notes) -> Iterator[_Record]:
    """Label Studio's JSON-MIN and CSV exports: a row for each annotation, a column for each question."""
    notes.add(f"{name} is read as a Label Studio export.")
    named, records = spec.named_columns(), iter(records)
    sample = list(islice(records, _SAMPLE_ROWS))
    spans = {key for record in sample for key, value in record.items() if _SPANS.match(str(value))}
    # Columns that go by number must keep their places.
    unused = set() if any(map(str.isdecimal, named)) else (_FLAT_BOOKKEEPING | spans) - named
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


def _filled(record: Mapping[str, Any]) -> _Record:
    return {key: value for key, value in record.items() if value is not None and str(value).strip()}


def _plain(cell: Any) -> Any:
    """One choice stands bare, but several, a taxonomy and a rating stay wrapped as results."""
    return [label for result in _objects(as_list(parsed(cell))) for label in _labels_in(result)] or cell


def _is_prodigy(first: Mapping[str, Any]) -> bool:
    is_task = first.get("answer") in _PRODIGY_ANSWERS or "_task_hash" in first
    return is_task and not first.keys().isdisjoint({*_PRODIGY_ANNOTATION, "options"})


def _prodigy_rows(records: Iterable[_Record], name: str, spec: DataSpec, notes: Notes) -> Iterator[_Record]:
    """What Prodigy's `db-out` writes: a label to accept or reject, or options to choose among."""
    if "answer" in spec.label_columns():
        yield from records
        return
    tasks = list(records)
    notes.add(f"{name} is read as a Prodigy export.")
    opposite = _opposite(tasks)
    if opposite is not None:
        notes.add(
            f"It asks about one label only, so the texts that were rejected are the class {opposite!r}."
        )
    named = spec.named_columns()
    for number, task in enumerate(tasks, 1):
        row = {
            key: value for key, value in task.items() if key in named or not _PRODIGY_UNUSED.fullmatch(key)
        }
        # Imported tasks have no answer, and Prodigy counts them as accepted.
        answer = task.get("answer") or "accept"
        if answer == "accept":
            yield (row | {"label": _chosen(task)}) if _is_choice(task) else row
        elif answer == "reject" and opposite is not None:
            yield row | {"label": opposite}
        else:
            notes.tally("Answers that were rejected or ignored, so give no label", f"row {number} of {name}")
            row |= {
                key: {} if isinstance(row[key], dict) else "" for key in _PRODIGY_ANNOTATION if key in row
            }
            yield row | {"label": NOT_LABELLED} if spec.several_labels == "multi" else row


def _is_choice(task: Mapping[str, Any]) -> bool:
    return bool(task.get("options") or task.get("accept"))


def _opposite(tasks: list[_Record]) -> str | None:
    """Among several labels, a rejection does not say which is right. With one, it is the other class."""
    asked = {str(task.get("label") or "") for task in tasks}
    if len(asked) > 1 or "" in asked or any(map(_is_choice, tasks)):
        return None
    return f"not {asked.pop()}" if any(task.get("answer") == "reject" for task in tasks) else None


def _chosen(task: Mapping[str, Any]) -> Any:
    """Options whose ids are numbers go by their texts."""
    chosen, options = task.get("accept"), task.get("options")
    if not (isinstance(chosen, list) and isinstance(options, list)):
        return chosen
    texts = {str(each.get("id")): each.get("text") for each in options if isinstance(each, dict)}
    return [texts.get(str(each)) or each if str(each).isdecimal() else each for each in chosen]
