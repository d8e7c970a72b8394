"""The names that `names` gives to class ids, from a study's list or from a file."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from data_prep import formats, literals
from data_prep.errors import DataError
from data_prep.names import tidy
from data_prep.notes import Notes

_NUMBERED = [
    re.compile(r'"?(?P<id>-?\d+)"?\s*[\t,;:=]\s*"?(?P<name>.+?)"?'),
    re.compile(r"(?P<id>-?\d+) +(?P<name>.+)"),
    re.compile(r'"?(?P<name>.+?)"?\s*[\t,;:=]\s*(?P<id>-?\d+)'),
]


def by_id(typed: Sequence[str], labels: Collection[str], base: Path, notes: Notes) -> dict[str, str]:
    """Each id's name. A plain list starts at 0, unless the `labels` of the rows only fit a start at 1."""
    names = _read(base / Path(typed[0]).expanduser()) if len(typed) == 1 else list(typed)
    if isinstance(names, list):
        start = int("0" not in labels and str(len(names)) in labels)
        if start:
            notes.add(f"The class ids start at 1, so 1 is {tidy(names[0])!r}.")
        elif "0" not in labels and "1" in labels:
            notes.add(f"No row has the id 0, but `names` is counted from 0, so 1 is {tidy(names[1])!r}.")
        names = {str(number): name for number, name in enumerate(names, start)}
    return {number: tidy(name) for number, name in names.items()}


def _read(path: Path) -> list[str] | dict[str, str]:
    """A list of names, or a mapping of ids to names or of names to ids."""
    lines = list(filter(None, map(str.strip, formats.read_lines(path, None, Notes()))))
    written = literals.parsed("\n".join(lines))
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
