"""From the answers of a text's annotators to its labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from data_prep.names import LABEL_COLUMNS, fold
from data_prep.notes import Notes
from data_prep.spec import NOT_LABELLED, DataSpec


class Task(NamedTuple):
    data: dict[str, Any]
    answers: dict[str, list[list[str]]]
    """For each question, the labels of each annotator who gave some."""
    is_judged: bool


def rows(
    tasks: Sequence[Task], questions: Sequence[str], name: str, spec: DataSpec, notes: Notes
) -> Iterator[dict[str, Any]]:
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


def _without(data: dict[str, Any], names: set[str]) -> dict[str, Any]:
    kept = {key: value for key, value in data.items() if fold(key).rpartition(".")[2] not in names}
    return {key: _without(value, names) if isinstance(value, dict) else value for key, value in kept.items()}


def objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _agreed(answers: list[list[str]], place: str, notes: Notes) -> list[str]:
    votes = Counter(map(frozenset, answers)).most_common(2)
    if len(votes) > 1 and votes[0][1] == votes[1][1]:
        notes.tally("Tasks whose annotators are tied, so that they have no label", place)
        return []
    if len(votes) > 1:
        notes.tally("Tasks whose annotators differ, given the commonest answer", place)
    return next((answer for answer in answers if frozenset(answer) == votes[0][0]), [])
