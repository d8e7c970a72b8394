"""Finds the text and label columns, by the names given, by the usual names, or by their content."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from data_prep import arrays
from data_prep.cleaning import standardise
from data_prep.errors import DataError
from data_prep.formats.cells import LIST_JOINER, Table
from data_prep.names import LABEL_COLUMNS, SPLITS, TEXT_COLUMNS, choices, fold, listed
from data_prep.notes import Notes
from data_prep.spec import DataSpec

Roles = tuple[tuple[str, ...], str]
"""The text columns, and the label column."""

_SAMPLE_ROWS = 2000
_ANOTHER_LABEL = re.compile(r"(?!pred)([^.]*[^a-z.])?labels?([-_ ]?(\d+|text|name))?")
"""Such as `gold_label` and `label_2`. `label_source` and `predicted_label` only speak of the label."""
_IF_SEVERAL = {
    "text": "`pair` to the two sides of a pair",
    "label": "to several if they are one-hot, with `several_labels: multi` if a row may have several",
}


def not_texts(table: Table, spec: DataSpec) -> list[str]:
    """The columns that are no texts."""
    options = {"label": spec.label, "group": spec.group, "tree": spec.tree, "split_column": spec.split_column}
    typed = (named(table, own, option) for option, own in options.items() if isinstance(own, str))
    return [*typed, *find_split(table, spec.named_columns())]


def find_roles(table: Table, spec: DataSpec) -> Roles:
    taken = not_texts(table, spec)
    if spec.pair:
        text = tuple(named(table, name, "pair") for name in spec.pair)
    else:
        text = find_text(table, spec.text, taken)
        if spec.text is None:
            _check_no_pair(table, text[0], taken)
    assert not isinstance(spec.label, tuple)
    label = _find_label(table, spec.label, [*taken, *text])
    if label in text:
        raise DataError(f"column {label!r} cannot be both the text and the label")
    return text, label


def roles_as_in(first: Table, roles: Roles, table: Table, spec: DataSpec) -> Roles | None:
    """A later table's columns: the first table's where it has them. None if it has no labels."""
    if table.headed and roles[1] not in table.columns and first.headed:
        if spec.label is not None or not usual_labels(table.columns):
            return None
    elif table is first or (table.headed and set(roles[0]) <= set(table.columns) and first.headed):
        return roles
    return find_roles(table, spec) if len(table.columns) > 1 else None


def named(table: Table, typed: str, option: str) -> str:
    """The column with this name, or with this number from 1."""
    name = fold(typed)
    if name in table.columns:
        return name
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return list(table.columns)[int(name) - 1]
    hint = "" if table.headed else " It seems to have no header, so columns go by number; see `header`."
    raise DataError(
        f"`{option}` names the column {typed!r}, which {table.name} lacks. "
        f"{choices(typed, table.columns)}{hint}"
    )


def find_text(table: Table, typed: Sequence[str] | None, taken: Iterable[str] = ()) -> tuple[str, ...]:
    if typed is not None:
        return tuple(named(table, name, "text") for name in typed)
    free = [name for name in table.columns if name not in taken]
    found = _usual(free, TEXT_COLUMNS)
    # A usual name can mean something else, as `body` means "points" in Slovak.
    found = [name for name in found if name == "text" or not _are_numbers(_sample(table.columns[name]))]
    if not found:
        free = [name for name in free if name not in _usual(free, LABEL_COLUMNS)]
        samples = {name: sample for name in free if (sample := _sample(table.columns[name]))}
        varied = [name for name, cells in samples.items() if len(set(cells)) > len(cells) / 2]
        wordy = [name for name, cells in samples.items() if _mean_words(cells) >= 3]
        lettered = [name for name in varied if not _are_ids(samples[name])]
        found = [name for name in wordy if name in varied] or wordy or lettered or list(samples) or free
        if len(table.columns) > 1:
            found = [name for name in found if not _are_numbers(samples.get(name, ()))]
    return (_only(found, table, "text"),)


def _check_no_pair(table: Table, text: str, taken: Iterable[str]) -> None:
    """A guessed text column with another named as its second side is a tie."""
    sides = re.compile(rf"({re.escape(text)}|text|sentence)[_ ]?(pair|2|b)|pair|hypothesis")
    seconds = [name for name in table.columns if sides.fullmatch(name) and name not in (text, *taken)]
    seconds = [
        own for own in seconds if holds_sentences(table, own) or not _are_few(_sample(table.columns[own]))
    ]
    _only([text, *(name for name in seconds if not holds_ids(table, name))], table, "text")


def _find_label(table: Table, typed: str | None, taken: Iterable[str]) -> str:
    if typed is not None:
        return named(table, typed, "label")
    free = [name for name in table.columns if name not in taken]
    # An empty list makes a blank column beside those of its records' keys.
    parents = {name.rpartition(".")[0] for name in free}
    found = usual_labels(name for name in free if name not in parents or _sample(table.columns[name]))
    if len(found) == 1:
        found += rivals(table, filter(_ANOTHER_LABEL.fullmatch, free), found[0])
    elif not found:
        samples = {name: sample for name in free if (sample := _sample(table.columns[name]))}
        few = [name for name, cells in samples.items() if _are_few(cells)]
        found = [name for name in few if len(set(samples[name])) > 1] or few
        found = found or [name for name, cells in samples.items() if not _are_ids(cells) or len(samples) == 1]
    return _only(found, table, "label")


def rivals(table: Table, names: Iterable[str], label: str) -> list[str]:
    return [name for name in recurring(table, names) if _divides_otherwise(table, name, label)]


def _divides_otherwise(table: Table, one: str, other: str) -> bool:
    """False where two columns spell the same classes, as ids and their names do."""
    cells = zip(spread(table.columns[one]), spread(table.columns[other]), strict=True)
    pairs = {(fold(left), fold(right)) for left, right in cells if left and right}
    return any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True))


def find_split(table: Table, taken: Iterable[str]) -> list[str]:
    """The columns that say train, validation or test: the one called `split`, or else any."""
    free = [name for name in table.columns if name not in taken and not usual_labels([name])]
    shares = {}
    for name in free if len(table.columns) > 2 else {"split"}.intersection(free):
        cells = {cell.casefold() for cell in spread(table.columns[name])}
        # With no training row, `dev` and `test` mean something else, such as a team.
        if name == "split" or any(SPLITS.get(cell or "train") == "train" for cell in cells):
            shares[name] = len(cells & SPLITS.keys()) / max(len(cells - {""}), 1)
    return ["split"] if shares.get("split") else [name for name, share in shares.items() if share > 0.5]


def recurring(table: Table, names: Iterable[str]) -> list[str]:
    """The columns that could hold classes, since their values vary and recur."""
    samples = {name: _sample(table.columns[name]) for name in names}
    return [name for name, cells in samples.items() if _are_few(cells) and len(set(cells)) > 1]


def usual_labels(names: Iterable[str]) -> list[str]:
    return _usual(list(names), LABEL_COLUMNS)


def holds_ids(table: Table, name: str) -> bool:
    cells = _sample(table.columns[name])
    return _are_numbers(cells) or _are_ids(cells)


def holds_sentences(table: Table, name: str) -> bool:
    return bool(cells := _sample(table.columns[name])) and _mean_words(cells) >= 3


def texts(table: Table, names: Sequence[str], most: int, notes: Notes) -> Iterator[list[str]]:
    """Each row's text, standardised and cut to `most`. The cells of several columns are joined by a space."""
    for start in range(0, len(table), arrays.BATCH_ROWS):
        cells = [table.columns[name].slice(start, arrays.BATCH_ROWS).to_pylist() for name in names]
        typed = cells[0]
        if len(cells) > 1:
            typed = [" ".join(filter(None, map(str.strip, row))) for row in zip(*cells, strict=True)]
        typed = [text.replace(LIST_JOINER, " ") for text in typed]
        found = [standardise(text) for text in typed]
        changed = sum(text != before for text, before in zip(found, typed, strict=True) if text)
        notes.tally("Texts with padding trimmed, or line ends or accents standardised", count=changed)
        long = sum(len(text) > most for text in found)
        notes.tally(f"Texts cut to {most:,} characters (see `max_characters`)", count=long)
        yield [text[:most] for text in found] if long else found


def _usual(names: Sequence[str], tiers: Sequence[set[str]]) -> list[str]:
    """Nested names count by their last part, and repeated names as what they repeat."""
    plain = {name: re.sub(r"^.*\.| \(\d+\)$", "", name).replace(" ", "_") for name in names}
    for tier in tiers:
        if found := [name for name in names if plain[name] in tier]:
            return [name for name in found if "." not in name] or found
    return []


def _only(found: Sequence[str], table: Table, option: str) -> str:
    if len(found) == 1:
        return found[0]
    if found:
        examples = ", ".join(
            f"{name!r} (as in {listed(_sample(table.columns[name])[:1])})" for name in found[:6]
        )
        raise DataError(
            f"in {table.name}, the {option} could be column {examples}; "
            f"set `{option}` to one, or {_IF_SEVERAL[option]}"
        )
    if len(table.columns) == 1:
        raise DataError(
            f"{table.name} has one column, so texts or labels are missing; if its lines hold both, "
            "set `separator` to what stands between them"
        )
    raise DataError(
        f"no column of {table.name} looks like the {option}; set `{option}` to one of {listed(table.columns)}"
    )


def spread(column: pa.LargeStringArray) -> list[str]:
    """Cells from all over the column, since files are often sorted by class."""
    positions = np.linspace(0, len(column) - 1, min(len(column), _SAMPLE_ROWS)).astype(np.int64)
    return [cell.strip()[:500] for cell in arrays.take(column, positions).to_pylist()]


def _sample(column: pa.LargeStringArray) -> list[str]:
    return list(filter(None, spread(column)))


def _are_few(cells: Sequence[str]) -> bool:
    return len(set(cells)) <= max(len(cells) / 2, 2)


def _mean_words(cells: Sequence[str]) -> float:
    return sum(not word.isdigit() for cell in cells for word in cell.split()) / len(cells)


def _are_numbers(cells: Sequence[str]) -> bool:
    return bool(cells) and all(re.fullmatch(r"[-+\d.,]+", cell) for cell in cells)


def _are_ids(cells: Sequence[str]) -> bool:
    return sum(bool(re.fullmatch(r"[!-~]*\d[!-~]*", cell)) for cell in cells) > len(cells) / 2
