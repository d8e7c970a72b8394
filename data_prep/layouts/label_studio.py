"""Label Studio's JSON export: a task holds its data, and each annotator's results."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from data_prep.names import LABEL_COLUMNS, fold, listed
from data_prep.notes import Notes
from data_prep.spec import NOT_LABELLED, DataSpec

_CLASSIFYING = ("choices", "taxonomy", "rating")
_USUAL_LABELS = set().union(*LABEL_COLUMNS)


def recognises(first: Mapping[str, Any]) -> bool:
    # A file made for importing leaves the annotations out where there are none.
    annotations = first.get("annotations", first.get("completions", first.get("predictions")))
    if not (isinstance(first.get("data"), dict) and isinstance(annotations, list)):
        return False
    return all(isinstance(annotation, dict) and "result" in annotation for annotation in annotations)


def rows(
    records: Iterable[dict[str, Any]], name: str, spec: DataSpec, notes: Notes
) -> Iterator[dict[str, Any]]:
    tasks = [(task, _answers(task)) for task in records]
    questions = list(dict.fromkeys(question for _, answers in tasks for question in answers))
    notes.add(f"{name} is read as a Label Studio export. Predictions, drafts and skipped tasks do not count.")
    if not questions:
        notes.add("None of its annotations gives a text a class.")
        # Before anyone has annotated, the only labels are those that were uploaded with the texts.
        if len(_data(tasks[0][0])) < 2 or any(_annotations(task) for task, _ in tasks):
            questions = ["label"]
    if len(questions) > 1 and spec.label is None:
        notes.add(f"It asks the questions {listed(questions)}; `label` names the one to learn.")
    named = spec.named_columns()
    # The only question is the label, whatever it is called, and an uploaded label must not pass for it.
    is_label = len(questions) == 1 and fold(questions[0]) not in named
    uploaded = _USUAL_LABELS - named if questions else set()
    asked = {column.partition(".")[0] for column in named} | {"id", "split"}
    for number, (task, answers) in enumerate(tasks, 1):
        row = {key: value for key, value in task.items() if key in asked}
        row |= {key: value for key, value in _data(task).items() if fold(key) not in uploaded}
        for question in questions:
            chosen = _agreed(answers.get(question, []), f"row {number} of {name}", notes)
            if (
                spec.several_labels == "multi"
                and not chosen
                and (question in answers or not _annotations(task))
            ):
                chosen = [NOT_LABELLED]
            row["label" if is_label else question] = chosen
        yield row


def labels_in(value: Mapping[str, Any]) -> list[str]:
    """The labels of one result. A path in a taxonomy becomes `parent/child`."""
    found: Any = next((value[kind] for kind in _CLASSIFYING if value.get(kind) is not None), [])
    items = found if isinstance(found, list) else [found]
    return ["/".join(map(str, item)) if isinstance(item, list) else str(item) for item in items]


def _data(task: Mapping[str, Any]) -> dict[str, Any]:
    return task["data"] if isinstance(task.get("data"), dict) else {}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _annotations(task: Mapping[str, Any]) -> list[dict[str, Any]]:
    annotations = _objects(task.get("annotations", task.get("completions")))
    return [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]


def _answers(task: Mapping[str, Any]) -> dict[str, list[list[str]]]:
    """For each question, each annotator's labels. An annotation marked as ground truth silences the rest."""
    annotations = _annotations(task)
    answers: dict[str, list[list[str]]] = {}
    for annotation in [each for each in annotations if each.get("ground_truth")] or annotations:
        for result in _objects(annotation.get("result")):
            value = result.get("value")
            # A result with a `start` is about a span, not the whole text.
            if isinstance(value, dict) and "start" not in value and (labels := labels_in(value)):
                answers.setdefault(str(result.get("from_name", "label")), []).append(labels)
    return answers


def _agreed(answers: list[list[str]], place: str, notes: Notes) -> list[str]:
    votes = Counter(map(frozenset, answers)).most_common(2)
    if len(votes) > 1 and votes[0][1] == votes[1][1]:
        notes.tally("Tasks whose annotators are tied, so that they have no label", place)
        return []
    if len(votes) > 1:
        notes.tally("Tasks whose annotators differ, given the commonest answer", place)
    return next((answer for answer in answers if frozenset(answer) == votes[0][0]), [])
