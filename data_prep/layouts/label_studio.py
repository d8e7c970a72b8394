"""Label Studio's JSON export: a task holds its data, and each annotator's results."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from data_prep.layouts import answers
from data_prep.layouts.answers import mapping, objects
from data_prep.notes import Notes
from data_prep.spec import DataSpec

_CLASSIFYING = ("choices", "taxonomy", "rating")


def recognises(first: Mapping[str, Any]) -> bool:
    # A file made for importing leaves the annotations out where there are none.
    annotations = first.get("annotations", first.get("completions", first.get("predictions")))
    if not (isinstance(first.get("data"), dict) and isinstance(annotations, list)):
        return False
    return all(isinstance(annotation, dict) and "result" in annotation for annotation in annotations)


def rows(
    records: Iterable[dict[str, Any]], name: str, spec: DataSpec, notes: Notes
) -> Iterator[dict[str, Any]]:
    records = list(records)
    asked = {column.partition(".")[0] for column in spec.named_columns()} | {"id", "split"}
    tasks = [_task(record, asked) for record in records]
    questions = list(dict.fromkeys(question for task in tasks for question in task.answers))
    notes.add(f"{name} is read as a Label Studio export. Predictions, drafts and skipped tasks do not count.")
    if not questions:
        notes.add("None of its annotations gives a text a class.")
        # Before anyone has annotated, the only labels are those that were uploaded with the texts.
        if len(mapping(records[0].get("data"))) < 2 or any(task.is_judged for task in tasks):
            questions = ["label"]
    return answers.rows(tasks, questions, name, spec, notes)


def labels_in(value: Mapping[str, Any]) -> list[str]:
    """The labels of one result. A path in a taxonomy becomes `parent/child`."""
    found: Any = next((value[kind] for kind in _CLASSIFYING if value.get(kind) is not None), [])
    items = found if isinstance(found, list) else [found]
    return ["/".join(map(str, item)) if isinstance(item, list) else str(item) for item in items]


def _task(record: Mapping[str, Any], asked: set[str]) -> answers.Task:
    """An annotation marked as ground truth silences the rest."""
    annotations = objects(record.get("annotations", record.get("completions")))
    annotations = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    given: dict[str, list[list[str]]] = {}
    for annotation in [each for each in annotations if each.get("ground_truth")] or annotations:
        for result in objects(annotation.get("result")):
            value = mapping(result.get("value"))
            # A result with a `start` is about a span, not the whole text.
            if "start" not in value and (labels := labels_in(value)):
                given.setdefault(str(result.get("from_name", "label")), []).append(labels)
    data = {key: value for key, value in record.items() if key in asked} | mapping(record.get("data"))
    return answers.Task(data, given, bool(annotations))
