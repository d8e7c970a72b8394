"""The labels in a cell: one, a list, or several that a separator joins."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from data_prep import literals, one_hot
from data_prep.errors import DataError
from data_prep.formats import cells as formatted
from data_prep.formats.batch import LIST_JOINER
from data_prep.names import fold, listed, tidy
from data_prep.notes import Notes
from data_prep.spec import HASH, NOT_LABELLED, DataSpec

_LIST_MARKS = ("[|｜]", "[;；]", "[,，]")
_ANY_MARK = re.compile(r" \w{1,3} |[^\w\s]+|_+|\s")
_IN_NAMES = re.compile(r"[-–\w .:/>&'’()\[\]]+")
"""Marks that a class may share with its subclass or its opposite, as in `spam` and `not spam`."""
_BRACKETS = re.compile(r"(?:c|array|frozenset)?(?:\[.*\]|\(.*\)|\{.*\})", re.DOTALL)
_SAMPLE, _MOST_MARKS = 2000, 20


def split(
    cells: Sequence[str], column: str, spec: DataSpec, notes: Notes, known: Collection[str]
) -> tuple[list[list[str] | None], str | None]:
    """The labels of each distinct cell, or None if nobody judged it; and any reason to refuse them.

    A `known` label, which a model was trained on, is never cut.
    """
    if spec.several_labels == "keep":
        return [_tidied(cell.split(LIST_JOINER)) for cell in cells], None
    whole = set(map(fold, known))
    values = [None if cell == NOT_LABELLED else _as_list(cell, whole) for cell in cells]
    items = [item for value in values if isinstance(value, list) for item in value]
    alone = set(map(fold, items))
    plain = [value for value in values if isinstance(value, str)]
    has_lists = any(isinstance(value, list) and len(value) > 1 for value in values)
    pattern = None if spec.label_separator else _usual_pattern(plain, alone | whole, has_lists, spec)
    if pattern == " ":
        notes.add(f"Spaces are read as joining the labels of column {column!r} (see `label_separator`).")
    values = [_cut(value, pattern, spec) if isinstance(value, str) else value for value in values]
    if (marked := one_hot.in_cells(values, column, spec)) is not None:
        notes.add(f"Each cell of column {column!r} is read as one-hot: a mark or a score for each class.")
        return [None if own == NOT_LABELLED else _tidied(own.split(LIST_JOINER)) for own in marked], None
    parts = [[cell] if isinstance(own, dict) else own for cell, own in zip(cells, values, strict=True)]
    labels = [label.strip() for own in parts for label in own or ()]
    found = [None if own is None else _tidied(own) for own in parts]
    if known or not (doubt := _doubt(list(dict.fromkeys(labels)), pattern, spec)):
        return found, None
    if spec.label_separator or has_lists:
        notes.add(f"Labels in column {column!r} look like {doubt}.")
        return found, None
    escape = "If each is one class, set `several_labels: keep`, or a `label_separator` that none holds"
    return found, f"labels in column {column!r} look like {doubt}. {escape}"


def _tidied(parts: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(tidy, parts))))


def _as_list(cell: str, whole: set[str]) -> Any:
    """The items of a list or a mapping of marks. Any other cell stays text."""
    if LIST_JOINER in cell or fold(cell) in whole:
        return cell.split(LIST_JOINER)
    if re.fullmatch(r"__label__\S+( +__label__\S+)+", cell.strip()):
        return cell.split()
    value = literals.parsed(cell)
    if isinstance(value, dict):
        if not isinstance(value := value.get("choices", value), list):
            return value if isinstance(value, dict) else cell
    is_list = isinstance(value, list) and not any(isinstance(item, dict) for item in value)
    return formatted.cell(value).split(LIST_JOINER) if is_list else cell.strip()


def _cut(cell: str, pattern: str | None, spec: DataSpec) -> list[str]:
    if spec.label_separator is None:
        return re.split(pattern, cell) if pattern else [cell]
    if _BRACKETS.fullmatch(cell) and (inside := re.fullmatch(r"\w*[\[({]+([^\[({]*?)[\])}]+", cell)):
        return [part.strip().strip("'\"") for part in inside[1].split(spec.label_separator)]
    return cell.split(spec.label_separator)


def _usual_pattern(cells: list[str], alone: set[str], has_lists: bool, spec: DataSpec) -> str | None:
    """A usual mark that mostly joins labels that also stand alone. Under `multi`, they need not."""
    alone = alone | set(map(fold, cells))
    for pattern in (*_LIST_MARKS, HASH):
        joined = _joined(cells, pattern)
        if sum(alone.issuperset(parts) for parts in joined.values()) > len(joined) / 3:
            return pattern
    if spec.several_labels != "multi" or has_lists:
        return None
    written = "".join(cells)
    if usual := [pattern for pattern in _LIST_MARKS if re.search(pattern, written)]:
        return usual[0]
    return " " if _joining_mark(cells, alone, spec)[0] == " " else None


def _joined(labels: Sequence[str], pattern: str) -> dict[str, list[str]]:
    """The labels that the pattern cuts, with their parts."""
    cut = {label: re.split(pattern, label) for label in labels[:: len(labels) // _SAMPLE + 1]}
    parts = {label: list(filter(None, map(fold, own))) for label, own in cut.items() if len(own) > 1}
    return {label: own for label, own in parts.items() if len(own) > 1}


def _joining_mark(labels: Sequence[str], alone: set[str], spec: DataSpec) -> tuple[str, list[str]]:
    """A mark whose parts are labels too, or change places as no words of a name do; and where it stands."""
    labels = [label for label in labels if not re.fullmatch(r"[-+]?[\d.]+", label)]
    found = Counter(mark for label in labels[:_SAMPLE] for mark in _ANY_MARK.findall(label[:1000]))
    for mark in sorted(dict(found.most_common(_MOST_MARKS)), key=lambda mark: mark == " "):
        if mark.strip() == (spec.tree_separator or "none").strip():
            continue
        joined = _joined(labels, re.escape(mark))
        enough = all if _IN_NAMES.fullmatch(mark) else any
        of_labels = [label for label, parts in joined.items() if enough(part in alone for part in parts)]
        if len(of_labels) > len(joined) / 3:
            return mark, of_labels
        places = Counter(part for _, part in {each for own in joined.values() for each in enumerate(own)})
        if len(joined) > 2 and sum(count > 1 for count in places.values()) > len(places) / 2:
            return mark, list(joined)
    return "", []


def _doubt(labels: list[str], pattern: str | None, spec: DataSpec) -> str | None:
    """Why these labels may be no classes. Those that the user has named are beyond doubt."""
    alone, named = set(map(fold, labels)), spec.named_labels()
    labels = [label for label in labels if fold(label) not in named]
    opened = {label: sum(map(label.count, "[({")) - sum(map(label.count, "])}")) for label in labels}
    pieces = [label for label in labels if _BRACKETS.fullmatch(label) and re.search("[,;|]", label)]
    if pattern and min(opened.values(), default=0) < 0 < max(opened.values()):
        pieces += [label for label, count in opened.items() if count]
    if pieces:
        return f"lists or pieces of one: {listed(pieces, 3)}. Set `label_separator` to what joins the labels"
    mark, joined = _joining_mark(labels, alone, spec)
    if not joined:
        return None
    typed = {" ": "space", "\n": "newline", "\t": "tab"}.get(mark, f'"{mark}"')
    return f"several joined: {listed(joined, 3)}. To cut them apart, set `label_separator: {typed}`"
