"""The labels in a cell: one, a list, or several that a separator joins."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from string import ascii_lowercase
from typing import Any

import pyarrow as pa

from data_prep import limits, one_hot
from data_prep.errors import DataError
from data_prep.formats import cells as formatted
from data_prep.formats.cells import LIST_JOINER, parsed
from data_prep.names import fold, listed, tidy
from data_prep.notes import Notes
from data_prep.spec import NOT_LABELLED, DataSpec

_LIST_MARKS = {"|": "[|｜]", ";": "[;；]", ",": "[,，]", "#": "(?<=[^ ])#(?=[^#])"}
"""A `#` at either end is part of the label, as in `C#` and `#1`."""
_ANY_MARK = re.compile(r" [^\W\d]{1,3} |[^\w\s]+|_+|\s")
_IN_NAMES = re.compile(r"[-–—\w .:/\\>›»→&'’()\[\]]+")
"""Marks that a class may share with its subclass or its opposite, as in `spam` and `not spam`."""
_BRACKETS = re.compile(r"(?:c|array|frozenset)?(?:\[.*\]|\(.*\)|\{.*\}|<.*>)", re.DOTALL)
_GAP = re.compile(r"[,;|]|><|\]\[")
"""Between the items of a list."""
_SAMPLE, _MOST_MARKS = 2000, 20


def split(
    distinct: pa.LargeStringArray,
    rows: int,
    column: str,
    spec: DataSpec,
    notes: Notes,
    known: Collection[str],
) -> list[list[str] | None]:
    """The labels of each distinct cell, or None if nobody judged it. What holds no classes is refused.

    With `known` labels, which a model was trained on, the caller does that. Those are never cut.
    """
    # Combinations of several labels can outnumber the classes, but not without bound.
    limits.check(len(distinct), 20 * limits.CLASSES, f"different values in column {column!r} (see `label`)")
    cells, whole = distinct.to_pylist(), set(map(fold, known))
    if is_kept := spec.several_labels == "keep":
        parts: list[list[str] | None] = [cell.split(LIST_JOINER) for cell in cells]
    else:
        values = [None if cell == NOT_LABELLED else _as_list(cell, whole) for cell in cells]
        is_stated = spec.label_separator or any(isinstance(own, list) and len(own) > 1 for own in values)
        pattern = None if spec.label_separator else _usual_pattern(values, whole, spec, notes)
        values = [_cut(value, pattern, spec) if isinstance(value, str) else value for value in values]
        if (marked := one_hot.in_cells(values, column, spec)) is not None:
            notes.add(f"Each cell of column {column!r} is read as one-hot: a mark or a score for each class.")
            return [None if own == NOT_LABELLED else _tidied(own.split(LIST_JOINER)) for own in marked]
        parts = [[cell] if isinstance(own, dict) else own for cell, own in zip(cells, values, strict=True)]
    labels = list(dict.fromkeys(label.strip() for own in parts for label in own or ()))
    if not known and _is_free_text(cells, rows) and (is_kept or _is_free_text(labels, rows)):
        raise DataError(
            f"column {column!r} has {len(cells):,} different values in {rows:,} rows ({listed(labels[:2])}), "
            "so it holds free text or ids, not classes; set `label` to the column of classes. If its cells "
            "join several labels, set `label_separator` and `several_labels: multi`"
        )
    mark, doubt = ("", None) if known or is_kept else _doubt(labels, pattern, spec)
    if doubt:
        # A hyphen mostly names a class between two others, as in `medium-high`.
        if not is_stated and (mark != "-" or spec.several_labels == "multi"):
            raise DataError(
                f"labels in column {column!r} look like {doubt}. If each is one class, set "
                "`several_labels: keep`, or a `label_separator` that none of them holds"
            )
        notes.add(f"Labels in column {column!r} look like {doubt}.")
    return [None if own is None else _tidied(own) for own in parts]


def _is_free_text(values: Sequence[str], rows: int) -> bool:
    count, examples = len(values), values[:200]
    wordy = sum(len(example.split()) for example in examples) >= 4 * len(examples)
    return count > rows / 2 and ((wordy and count > 3) or count > 200 or (count > 0.9 * rows and rows >= 20))


def _tidied(parts: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(tidy, parts))))


def _as_list(cell: str, whole: set[str]) -> Any:
    """The items of a list or a mapping of marks. Any other cell stays text."""
    if LIST_JOINER in cell or (whole and fold(cell) in whole):
        return cell.split(LIST_JOINER)
    value = parsed(cell)
    value = value.get("choices", value) if isinstance(value, dict) else value
    if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
        return formatted.cell(value).split(LIST_JOINER)
    return (value or []) if isinstance(value, dict) else cell.strip()


def _cut(cell: str, pattern: str | None, spec: DataSpec) -> list[str]:
    if spec.label_separator is None:
        return re.split(pattern, cell) if pattern else [cell]
    if _BRACKETS.fullmatch(cell):
        inside = cell.lstrip(ascii_lowercase)[1:-1]
        return [part.strip().strip("'\"<>[]") for part in inside.split(spec.label_separator)]
    return cell.split(spec.label_separator)


def _usual_pattern(values: Sequence[Any], known: set[str], spec: DataSpec, notes: Notes) -> str | None:
    """A usual mark that mostly joins labels that also stand alone. Under `multi`, they need not."""
    cells = [value for value in values if isinstance(value, str)]
    lists = [value for value in values if isinstance(value, list)]
    alone = known.union(map(fold, set(cells).union(*lists)))
    for mark, pattern in _LIST_MARKS.items():
        # Tools join labels by `#` and people seldom write it in one, so one known part will do.
        joined, enough = _joined(cells, pattern).values(), any if mark == "#" else all
        of_labels = sum(enough(part in alone and part[0] != mark for part in own) for own in joined)
        is_longer = any(part.endswith(mark) and part not in alone for own in joined for part in own)
        if of_labels > len(joined) / 3 and not is_longer and mark != (spec.tree_separator or "").strip():
            return pattern
    if spec.several_labels != "multi" or any(len(own) > 1 for own in lists):
        return None
    if usual := [_LIST_MARKS[mark] for mark in "|;," if re.search(_LIST_MARKS[mark], "".join(cells))]:
        return usual[0]
    if _joining_mark(cells, alone, spec)[0] == " ":
        notes.add("Spaces are read as joining a row's labels (see `label_separator`).")
        return " "
    if not (known or lists) and len(alone - {""}) > 1:
        notes.add("No row has several labels. If a mark joins them, set `label_separator`.")
    return None


def _joined(labels: Sequence[str], pattern: str) -> dict[str, list[str]]:
    """The labels that the pattern cuts, with their parts."""
    cut = {label: re.split(pattern, label) for label in labels[:: len(labels) // _SAMPLE + 1]}
    parts = {label: list(filter(None, map(fold, own))) for label, own in cut.items() if len(own) > 1}
    return {label: own for label, own in parts.items() if len(own) > 1}


def _joining_mark(labels: Sequence[str], alone: set[str], spec: DataSpec) -> tuple[str, list[str]]:
    """A mark whose parts are labels too, or change places as no words of a name do; and where it stands."""
    labels = [label for label in labels if not re.fullmatch(r"[-+]?[\d.]+", label)]
    found = Counter(mark for label in labels[:_SAMPLE] for mark in _ANY_MARK.findall(label[:1000]))
    # A mark that opens or ends a label is the least likely, as in `#a #b`; a space may only pad another.
    ends = {end for label in labels for end in (label[:1], label[-1:])}
    for mark in sorted(dict(found.most_common(_MOST_MARKS)), key=lambda mark: (mark in ends, mark == " ")):
        if mark == (spec.tree_separator or "").strip() or (mark.strip() and fold(mark) in alone):
            continue
        joined = _joined(labels, re.escape(mark))
        of_labels = [label for label, parts in joined.items() if _are_labels(parts, mark, alone)]
        if len(of_labels) > len(joined) / 3:
            return mark, of_labels
        placed = [each for parts in joined.values() for each in enumerate(parts)]
        places = Counter(part for _, part in set(placed))
        moving = sum(count > 1 for count in places.values())
        if len(joined) > 2 and len(placed) >= 2 * len(places) and moving > len(places) / 2:
            return mark, list(joined)
    return "", []


def _are_labels(parts: list[str], mark: str, alone: set[str]) -> bool:
    """One known part will do, unless it may be a longer name's stem, or the rest reads as a phrase."""
    may_be_name = _IN_NAMES.fullmatch(mark) or any(len(part.split()) > 2 for part in parts)
    return (all if may_be_name else any)(part in alone for part in parts)


def _doubt(labels: list[str], pattern: str | None, spec: DataSpec) -> tuple[str, str | None]:
    """The mark in these labels, and why they may be no classes. Those that the user named are classes."""
    alone, named = set(map(fold, labels)), spec.named_labels()
    labels = [label for label in labels if fold(label) not in named]
    opened = {label: sum(map(label.count, "[({")) - sum(map(label.count, "])}")) for label in labels}
    pieces = [label for label in labels if _BRACKETS.fullmatch(label) and _GAP.search(label)]
    if pattern and min(opened.values(), default=0) < 0 < max(opened.values()):
        pieces += [label for label, count in opened.items() if count]
    if pieces:
        return "", f"lists or pieces of one: {listed(pieces, 3)}. Set `label_separator` to what joins them"
    mark, joined = _joining_mark(labels, alone, spec)
    if not joined:
        return "", None
    typed = {" ": "space", "\n": "newline", "\t": "tab"}.get(mark, json.dumps(mark, ensure_ascii=False))
    return mark, f"several joined: {listed(joined, 3)}. To cut them apart, set `label_separator: {typed}`"
