"""All labelled rows of a data set, read and tidied, before any split is made."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_prep import arrays, classifying, columns, label_sets, labels, one_hot, sampling, sources
from data_prep.cleaning import PAIR_JOINER, clean, copy_keys
from data_prep.errors import DataError
from data_prep.formats.cells import Table
from data_prep.names import SPLITS, fold, listed
from data_prep.notes import Notes
from data_prep.reading import OPTIONS, Reading
from data_prep.sources.files import Part
from data_prep.spec import DataSpec
from data_prep.types import Tree

SPLIT_NAMES = ("train", "validation", "test")
TRAIN, VALIDATION, TEST, LEFT_OUT = range(4)


@dataclass(frozen=True)
class Corpus:
    spec: DataSpec
    """With its preset's options filled in."""
    texts: pa.LargeStringArray
    hashes: NDArray[np.uint64]
    """Of each text."""
    labels: NDArray[Any]
    """In any form of `label_sets`."""
    tree: Tree
    given: NDArray[np.int64]
    """The split that each row came in. Rows that came in none count as TRAIN."""
    groups: NDArray[np.uint64] | None
    """A hash of each row's value in the `group` column."""
    rows_read: int
    columns: tuple[str, ...]
    reading: Reading
    one_hot_columns: tuple[str, ...]
    """Those that the label was made from, if any."""
    same_columns: bool

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        """Equal for a text and its near copies."""
        return copy_keys(self.texts)

    @property
    def known(self) -> list[str]:
        """The classes that models learn."""
        return [name for name in self.tree.classes if name not in self.reading.unknown]

    @property
    def only_label(self) -> str | None:
        """Set if all rows have the same, which leaves nothing to learn."""
        names, _ = label_sets.as_classes(self.tree.classes, self.labels)
        return names[0] if len(names) < 2 else None

    @property
    def roles(self) -> str:
        """Says which columns were read."""
        used = (*self.reading.text, self.reading.label, *self.one_hot_columns)
        others = ", ".join([repr(name) for name in self.columns if name not in used][:20])
        text = f"{'Pair' if self.spec.pair else 'Text'}: column {' + '.join(map(repr, self.reading.text))}."
        return f"{text} Label: column {self.reading.label!r}." + f" Others: {others}." * bool(others)

    def counts(self, rows: NDArray[np.bool_ | np.intp] | slice = slice(None)) -> NDArray[np.int64]:
        """How many of these rows each class has."""
        return label_sets.counts(self.labels[rows], len(self.tree.classes))

    def fingerprint(self, splits: Iterable[NDArray[np.integer]]) -> str:
        """A hash of these rows' texts, labels and coarse classes. The case of a label does not count."""
        digest = hashlib.sha256(
            json.dumps([[fold(n) for n in self.tree.classes], self.tree.coarse_of]).encode()
        )
        if self.reading.unknown:
            digest.update(json.dumps(list(map(fold, self.reading.unknown))).encode())
        for rows in splits:
            for values in (np.array([len(rows)]), self.hashes[rows], self.labels[rows]):
                digest.update(values.astype("<f8" if label_sets.are_numbers(values) else "<u8").tobytes())
        return digest.hexdigest()[:32]


def read(spec: DataSpec, base: Path, notes: Notes, known: Mapping[str, str] | None = None) -> Corpus:
    """With `known` labels the caller checks the rest, so a row or two a class is no sign of free text."""
    spec, parts = sources.read(spec, base, notes)
    own_columns = tuple(parts[0][1].columns)
    spec, parts, one_hot_columns = _with_one_hot_read(spec, parts, notes)
    first = parts[0][1]
    text_columns, label_column = columns.find_roles(first, spec)
    if spec.label is None and spec.preset is None:
        taken = {*text_columns, label_column, *columns.not_texts(first, spec)}
        if others := columns.rivals(first, (own for own in own_columns if own not in taken), label_column):
            notes.add(f"Column {label_column!r} is the label, but {listed(others)} could be (see `label`).")
    texts, cells, given = [], [], []
    sizes, same_columns = [], True
    extras: dict[str, list[pa.LargeStringArray]] = {"tree": [], "group": []}
    for split, table in parts:
        roles = columns.roles_as_in(first, (text_columns, label_column), table, spec)
        if roles is None:
            if split != "test":
                raise DataError(f"{table.name} has no column {label_column!r}, which {first.name} has")
            notes.add(f"{table.name} has no labels, so it is not used.")
            continue
        same_columns &= roles == (text_columns, label_column)
        sizes.append((table.name, len(table)))
        texts.append(_texts(table, roles[0], spec, notes))
        cells.append(table.columns[roles[1]])
        given.append(_given(split, table, spec, notes))
        for option, found in extras.items():
            if isinstance(typed := getattr(spec, option), str):
                found.append(table.columns[columns.named(table, typed, option)])
    del parts, table
    all_texts = arrays.join([piece for own, _ in texts for piece in own])
    rows = np.flatnonzero(np.concatenate([filled for _, filled in texts]))
    del texts
    all_cells, splits = arrays.join(cells), np.concatenate(given)
    rows = _without_hidden_labels(rows, all_cells, splits, notes)
    coarse = arrays.take(arrays.join(extras["tree"]), rows) if extras["tree"] else None
    tree, labelled, positions, class_of = classifying.classify(
        arrays.take(all_cells, rows),
        coarse,
        label_column,
        lambda at: _place(rows[at], sizes),
        spec,
        base,
        notes,
        known or {},
    )
    rows = rows[labelled]
    if spec.several_labels == "multi":
        judged = _in_labelled_splits(positions, splits[rows], notes)
        rows, positions = rows[judged], positions[judged]
    if spec.folds is None and TRAIN in splits and TRAIN not in splits[rows]:
        raise DataError(f"no training row is left. {' '.join(notes)}")
    if spec.limit is not None and len(rows) > spec.limit:
        # The complement of the seed, so that these lots say nothing of those that make the splits.
        lots = arrays.hashes(all_texts, 2**64 - 1 - spec.seed)[rows]
        strata = label_sets.strata(positions) * len(SPLIT_NAMES) + splits[rows]
        drawn = sampling.sample_up_to(lots, strata, spec.limit)
        notes.add(
            f"Drew {spec.limit:,} of {len(rows):,} rows for `limit`: stratified, with seed {spec.seed}."
        )
        rows, positions = rows[drawn], positions[drawn]
    groups = arrays.take(arrays.join(extras["group"]), rows) if extras["group"] else None
    kept = all_texts if len(rows) == len(all_texts) else arrays.take(all_texts, rows)
    unknown = _unknown(tree.classes, spec)
    options = spec.model_dump(include=set(OPTIONS), exclude_defaults=True)
    renamed = {label: name for label, name in class_of.items() if label != name}
    return Corpus(
        spec=spec,
        texts=kept,
        hashes=arrays.hashes(kept),
        labels=positions,
        tree=tree,
        given=splits[rows],
        groups=None if groups is None else arrays.hashes(pc.utf8_trim_whitespace(groups), lower=True),
        rows_read=len(all_texts),
        columns=own_columns,
        reading=Reading(
            text_columns, label_column, len(own_columns), options, renamed, unknown, bool(spec.pair)
        ),
        one_hot_columns=one_hot_columns,
        same_columns=same_columns,
    )


def _in_labelled_splits(
    marks: NDArray[np.int64], splits: NDArray[np.int64], notes: Notes
) -> NDArray[np.bool_]:
    """The rows to keep. A row may have no label, but a split in which none has one was never labelled."""
    is_bare, kept = marks.sum(1) == 0, np.ones(len(marks), bool)
    for split in (VALIDATION, TEST):
        if split in splits and is_bare[splits == split].all():
            notes.add(f"No row of the {SPLIT_NAMES[split]} split has a label, so it is not used.")
            kept &= splits != split
    notes.tally("Rows with no label, kept as examples of none", count=int((is_bare & kept).sum()))
    return kept


def _unknown(classes: Sequence[str], spec: DataSpec) -> tuple[str, ...]:
    labels.check_known("unknown", spec.unknown, classes, spec)
    keys = {labels.key(name, spec) for name in spec.unknown}
    found = tuple(name for name in classes if labels.key(name, spec) in keys)
    if found and len(classes) - len(found) < 2:
        raise DataError(f"`unknown` names {listed(found)}, which leaves fewer than two classes to learn")
    return found


def _with_one_hot_read(
    spec: DataSpec, parts: list[Part], notes: Notes
) -> tuple[DataSpec, list[Part], tuple[str, ...]]:
    """With one-hot labels turned into a plain column that `label` names; and the columns they stood in."""
    first = parts[0][1]
    found = None if spec.target == "number" else one_hot.find(first, spec, spec.named_columns())
    if found is None:
        return spec, parts, ()
    names = tuple(one_hot.classes_of(first, found))
    notes.add(f"The columns {listed(names)} are read as one-hot: a mark or a score for each class.")
    parts = [(split, one_hot.with_labels(table, found, spec)) for split, table in parts]
    return spec.model_copy(update={"label": found}), parts, names


def _without_hidden_labels(
    rows: NDArray[np.intp], cells: pa.LargeStringArray, splits: NDArray[np.int64], notes: Notes
) -> NDArray[np.intp]:
    """Benchmarks that keep a split's labels secret write -1 for each, which no training row then has."""

    def spellings(split: int) -> set[str]:
        own = arrays.take(cells, rows[splits[rows] == split]).unique().slice(0, 100)
        return {cell.strip().removesuffix(".0") for cell in own.to_pylist()} - {""}

    for split in (VALIDATION, TEST):
        if spellings(split) == {"-1"} and (trained := spellings(TRAIN)) and "-1" not in trained:
            notes.add(
                f"Every label of the {SPLIT_NAMES[split]} split is -1, so it is unlabelled and not used."
            )
            rows = rows[splits[rows] != split]
    return rows


def _place(row: int, sizes: Sequence[tuple[str, int]]) -> str:
    """Where a row stands, given the name and size of each table."""
    starts = np.cumsum([0, *(size for _, size in sizes)])
    table = int(np.searchsorted(starts, row, side="right")) - 1
    return f"row {row - starts[table] + 1} of {sizes[table][0]}"


def _texts(
    table: Table, names: Sequence[str], spec: DataSpec, notes: Notes
) -> tuple[list[pa.LargeStringArray], NDArray[np.bool_]]:
    """The texts in pieces, and which rows have one."""
    if spec.pair and len(names) == 2:
        (first, has_first), (second, has_second) = (_texts(table, [name], spec, notes) for name in names)
        sides = zip(first, second, strict=True)
        joined = [pc.binary_join_element_wise(*own, arrays.repeat(PAIR_JOINER, len(own[0]))) for own in sides]
        return joined, has_first & has_second
    pieces, filled = [], [np.zeros(0, bool)]
    for texts in columns.texts(table, names, spec.max_characters, notes):
        filled.append(np.fromiter(map(bool, texts), bool, len(texts)))
        pieces.append(arrays.strings(clean(texts) if spec.clean else texts))
    has_text = np.concatenate(filled)
    if len(empty := np.flatnonzero(~has_text)):
        notes.tally("Rows with an empty text, left out", f"row {empty[0] + 1} of {table.name}", len(empty))
    return pieces, has_text


def _given(split: str | None, table: Table, spec: DataSpec, notes: Notes) -> NDArray[np.int64]:
    """Each row's split: that of its file, or what a column says."""
    typed, of_file = spec.split_column, np.full(len(table), SPLIT_NAMES.index(split or "train"))
    if split not in (None, "train"):
        return of_file
    named = spec.named_columns()
    found = [columns.named(table, typed, "split_column")] if typed else columns.find_split(table, named)
    if not found:
        return of_file
    is_followed = typed or (split is None and spec.split is None)
    if is_followed and len(found) > 1 and spec.folds is None:
        raise DataError(f"{listed(found)} of {table.name} each give splits; set `split_column` to one")
    distinct, codes = arrays.encode(table.columns[found[0]])
    values = [fold(value) or "train" for value in distinct.to_pylist()]
    unknown = [value for value in values if value not in SPLITS]
    if typed and unknown:
        raise DataError(
            f"column {found[0]!r} of {table.name} holds {listed(unknown)}, not train, validation or test"
        )
    if unknown or not is_followed:
        if any(SPLITS.get(value) != "train" for value in values):
            notes.add(
                f"Column {found[0]!r} of {table.name} is not followed, so the rows that it holds out may be "
                "trained on (see `split_column`)."
            )
        return of_file
    if not typed and spec.preset is None:
        notes.add(f"The splits are those of column {found[0]!r}; a row with none is a training row.")
    return np.array([SPLIT_NAMES.index(SPLITS[value]) for value in values])[codes]
