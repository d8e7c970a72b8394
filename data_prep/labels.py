"""From labels as typed to classes: spelling, names, renaming and leaving out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from data_prep import formats
from data_prep.errors import DataError
from data_prep.formats.cells import parsed
from data_prep.names import THOUSANDS, as_number, choices, fold, in_order, listed, tidy
from data_prep.notes import Notes
from data_prep.spec import DataSpec

_MISSING_LOOKS = {"na", "n/a", "nan", "none", "null", "?", "-", "#n/a", "#div/0!", "#ref!", "#value!"}
_NUMBERED = [
    re.compile(r'"?(?P<id>-?\d+)"?\s*[\t,;:=]\s*"?(?P<name>.+?)"?'),
    re.compile(r"(?P<id>-?\d+) +(?P<name>.+)"),
    re.compile(r'"?(?P<name>.+?)"?\s*[\t,;:=]\s*(?P<id>-?\d+)'),
]


def key(name: str, spec: DataSpec) -> str:
    """What two labels must share to be the same."""
    name = unicodedata.normalize("NFKC", name)
    if spec.target in ("ordinal", "number"):
        name = as_number(name.strip(), decimal_comma=not THOUSANDS.fullmatch(name.strip()))
    return tidy(name) if spec.keep_case else fold(name)


def is_missing(name: str) -> bool:
    """It is empty, or what programs write for a missing value."""
    return not name.strip() or fold(name) in _MISSING_LOOKS


def check_known(option: str, typed: Iterable[str], known: Iterable[str], spec: DataSpec) -> None:
    """Refuses a label that the user typed and the data lacks. A preset may name more than a copy holds."""
    known = list(known)
    keys = {key(name, spec) for name in known}
    for name in typed if option in spec.model_fields_set else ():
        if key(name, spec) not in keys:
            raise DataError(f"`{option}` names the label {name!r}, which no row has. {choices(name, known)}")


def to_classes(
    counts: Mapping[str, int], spec: DataSpec, base: Path, notes: Notes
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The classes in order, and the class of each label, which has so many rows. Empty where it has none."""
    labels, rows = list(counts), list(counts.values())
    if spec.names is not None:
        labels = _named(labels, spec.names, spec.named_labels(), base, notes)
    labels = _one_spelling(labels, rows, spec, notes)
    labels = chosen(labels, rows, spec, notes)
    classes = tuple(in_order(set(labels) - {""}))
    if odd := [name for name in classes if is_missing(name)]:
        notes.add(f"Kept as classes: {listed(odd)}. If that means no label, list it under `drop`.")
    return classes, dict(zip(counts, labels, strict=True))


def chosen(labels: Sequence[str], counts: Sequence[int], spec: DataSpec, notes: Notes) -> list[str]:
    """Each label after `rename` and `merge`. Empty where `drop` or `keep` leaves it out."""
    return _kept(_renamed(labels, spec), counts, spec, notes)


def _named(
    labels: Sequence[str], typed: Sequence[str], handled: set[str], base: Path, notes: Notes
) -> list[str]:
    parts = [label.split(",") for label in labels]
    used = {part for own in parts for part in own}
    by_id = _names_by_id(typed, used, base, notes)
    known = {"", *handled, *map(fold, by_id), *map(fold, by_id.values())}
    if unnamed := in_order(part for part in used if fold(part) not in known):
        ids = in_order(by_id)
        raise DataError(
            f"`names` covers the ids {ids[0]} to {ids[-1]}, but not the labels {listed(unnamed)}; "
            "`drop` leaves those out, and `rename` names them"
        )
    return [",".join(by_id.get(part, part) for part in own) for own in parts]


def _one_spelling(labels: Sequence[str], counts: Sequence[int], spec: DataSpec, notes: Notes) -> list[str]:
    """Labels that differ only in case or in the width of their letters get the most common spelling."""
    totals: Counter[str] = Counter()
    for label, count in zip(labels, counts, strict=True):
        totals[label] += count
    usual: dict[str, str] = {}
    for label in sorted(totals, key=lambda label: (totals[label], label), reverse=True):
        usual.setdefault(key(label, spec), label)
    if others := in_order(label for label in totals if usual[key(label, spec)] != label):
        notes.add(f"Joined to the same labels in another case or width (see `keep_case`): {listed(others)}.")
    return [usual[key(label, spec)] for label in labels]


def _renamed(labels: Sequence[str], spec: DataSpec) -> list[str]:
    labels = list(labels)
    merged = [(old, new) for new, olds in spec.merge.items() for old in olds]
    for option, pairs in (("rename", list(spec.rename.items())), ("merge", merged)):
        check_known(option, (old for old, _ in pairs), labels, spec)
        changes: dict[str, str] = {}
        for old, new in pairs:
            if not tidy(new):
                raise DataError(f"`{option}` gives {old!r} an empty name; `drop` leaves a class out")
            if changes.setdefault(key(old, spec), tidy(new)) != tidy(new):
                raise DataError(f"`{option}` gives the label {old!r} two new names")
        changes = {key(new, spec): new for new in changes.values()} | changes
        labels = [changes.get(key(label, spec), label) for label in labels]
    return labels


def _kept(labels: Sequence[str], counts: Sequence[int], spec: DataSpec, notes: Notes) -> list[str]:
    check_known("drop", spec.drop, labels, spec)
    check_known("keep", spec.keep or (), labels, spec)
    wanted = {key(name, spec) for name in (labels if spec.keep is None else spec.keep)}
    wanted -= {key(name, spec) for name in spec.drop}
    wanted |= {key(name, spec) for name in spec.unknown}
    gone = {label for label in labels if key(label, spec) not in wanted}
    rows = sum(count for label, count in zip(labels, counts, strict=True) if label in gone)
    fate = "which lose that label and stay" if spec.several_labels == "multi" else "left out"
    notes.tally(f"Rows labelled {listed(in_order(gone))}, {fate}", count=rows)
    return ["" if label in gone else label for label in labels]


def _names_by_id(typed: Sequence[str], labels: Collection[str], base: Path, notes: Notes) -> dict[str, str]:
    """Each id's name. A plain list starts at 0, unless the `labels` of the rows only fit a start at 1."""
    names = _read_names(base / Path(typed[0]).expanduser()) if len(typed) == 1 else list(typed)
    if isinstance(names, list):
        start = int("0" not in labels and str(len(names)) in labels)
        if start:
            notes.add(f"The class ids start at 1, so 1 is {tidy(names[0])!r}.")
        elif "0" not in labels and "1" in labels:
            notes.add(f"No row has the id 0, but `names` is counted from 0, so 1 is {tidy(names[1])!r}.")
        names = {str(number): name for number, name in enumerate(names, start)}
    return {number: tidy(name) for number, name in names.items()}


def _read_names(path: Path) -> list[str] | dict[str, str]:
    """A list of names, or a mapping of ids to names or of names to ids."""
    lines = list(filter(None, map(str.strip, formats.read_lines(path, None, Notes()))))
    written = parsed("\n".join(lines))
    names: list[str] | dict[str, str] = _numbered(lines) or lines if isinstance(written, str) else written
    each = names.values() if isinstance(names, dict) else names
    if not names or not all(isinstance(name, str) for name in each):
        raise DataError(f"{path} holds neither a list of class names nor a mapping between ids and names")
    if isinstance(names, dict) and not any(map(str.isdecimal, names)) and any(map(str.isdecimal, each)):
        return {number: name for name, number in names.items()}
    return names


def _numbered(lines: list[str]) -> dict[str, str] | None:
    """Lines that each hold an id and its name, perhaps below a header. `1 star`, `2 stars` … are names."""
    for pattern in _NUMBERED:
        has_header = len(lines) > 2 and not re.search(r"\d", lines[0]) and re.search(r"[\t,;]", lines[0])
        matches = [pattern.fullmatch(line) for line in lines[bool(has_header) :]]
        names = {match["id"]: match["name"] for match in matches if match}
        if names and len(set(names.values())) == len(matches):
            return names
    return None
