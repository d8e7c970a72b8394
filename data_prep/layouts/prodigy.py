"""What Prodigy's `db-out` writes: a label to accept or reject, or options to choose among."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from data_prep.notes import Notes
from data_prep.spec import NOT_LABELLED, DataSpec

_ANSWERS = ("accept", "reject", "ignore")
_ANNOTATION = ("label", "accept", "cats")
_UNUSED = re.compile(r"answer|label_text|label_name|_.*", re.IGNORECASE)
"""Bookkeeping, and uploaded labels, which could be taken for the label column."""


def recognises(first: Mapping[str, Any]) -> bool:
    is_task = first.get("answer") in _ANSWERS or "_task_hash" in first
    return is_task and not first.keys().isdisjoint({*_ANNOTATION, "options"})


def rows(
    records: Iterable[dict[str, Any]], name: str, spec: DataSpec, notes: Notes
) -> Iterator[dict[str, Any]]:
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
        row = {key: value for key, value in task.items() if key in named or not _UNUSED.fullmatch(key)}
        # Imported tasks have no answer, and Prodigy counts them as accepted.
        answer = task.get("answer") or "accept"
        if answer == "accept":
            yield (row | {"label": _chosen(task)}) if _is_choice(task) else row
        elif answer == "reject" and opposite is not None:
            yield row | {"label": opposite}
        else:
            notes.tally("Answers that were rejected or ignored, so give no label", f"row {number} of {name}")
            row |= {key: {} if isinstance(row[key], dict) else "" for key in _ANNOTATION if key in row}
            yield row | {"label": NOT_LABELLED} if spec.several_labels == "multi" else row


def _is_choice(task: Mapping[str, Any]) -> bool:
    return bool(task.get("options") or task.get("accept"))


def _opposite(tasks: list[dict[str, Any]]) -> str | None:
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
