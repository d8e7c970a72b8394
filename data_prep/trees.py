"""Classes with their coarse classes and label words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_prep import arrays
from data_prep.errors import DataError
from data_prep.labels import check_known, key
from data_prep.names import in_order, listed, tidy
from data_prep.notes import Notes
from data_prep.spec import DataSpec
from data_prep.types import Tree

_NUMBERED = re.compile(r"(\D+)\d+")


def build(
    classes: Sequence[str],
    labels: NDArray[np.int64],
    coarse: pa.LargeStringArray | None,
    spec: DataSpec,
    notes: Notes,
) -> tuple[Tree, NDArray[np.int64]]:
    """The tree of the classes that have rows, and the rows' positions in it."""
    if coarse is not None:
        pairs, labels = _from_column(classes, labels, coarse, spec, notes)
    else:
        parents = _from_mapping(classes, spec.tree, spec, notes) if isinstance(spec.tree, dict) else {}
        if (mark := spec.tree_separator) is not None:
            if not any(mark in name for name in classes):
                raise DataError(f"`tree_separator` is {mark!r}, which no label holds: {listed(classes)}")
            parents = {name: name.split(mark)[0].strip() or name for name in classes}
        pairs = [(name, parents.get(name, name)) for name in classes]
    if spec.level == "coarse":
        if spec.tree is None and spec.tree_separator is None:
            raise DataError("`level` is coarse, but there is no tree; set `tree` or `tree_separator`")
        pairs = [(parent, parent) for _, parent in pairs]
    parent_of = dict(pairs[position] for position in np.flatnonzero(np.bincount(labels)))
    # Names that the tree has made have no place in the order of `classes`.
    names, coarse_names = (
        [name for name in classes if name in own] if own <= set(classes) else in_order(own)
        for own in (set(parent_of), set(parent_of.values()))
    )
    check_known("words", spec.words, [*names, *coarse_names], spec)
    words = {key(name, spec): own for name, own in spec.words.items()}
    position_of = {name: position for position, name in enumerate(names)}
    coarse_position_of = {name: position for position, name in enumerate(coarse_names)}
    tree = Tree(
        classes=tuple(names),
        words=tuple(words.get(key(name, spec), (name,)) for name in names),
        coarse_classes=tuple(coarse_names),
        coarse_words=tuple(words.get(key(name, spec), (name,)) for name in coarse_names),
        coarse_of=tuple(coarse_position_of[parent_of[name]] for name in names),
    )
    return tree, np.array([position_of.get(name, 0) for name, _ in pairs], np.int64)[labels]


def ids_among(classes: Sequence[str], spec: DataSpec) -> tuple[str, ...]:
    """Labels such as `0`, `2.5`, `B` or `LABEL_1`, unless `words` says what they mean, be it themselves.

    A few among real names, as `C` is among languages, are names too.
    """
    stems = {name: found[1] for name in classes if (found := _NUMBERED.fullmatch(name))}
    uses = Counter(stems.values())
    stated = {key(name, spec) for name in spec.words}
    bare = [name for name in classes if key(name, spec) not in stated]
    ids = tuple(name for name in bare if not _says_something(name) or uses[stems.get(name, "")] > 1)
    return ids if 2 * len(ids) >= len(bare) else ()


def _says_something(name: str) -> bool:
    """One Latin letter does not. One Chinese character or emoji does."""
    letters = "".join(each for each in name if each.isalpha() or unicodedata.category(each) == "So")
    return len(letters.encode()) > 1


def _from_mapping(
    classes: Sequence[str], tree: Mapping[str, Sequence[str]], spec: DataSpec, notes: Notes
) -> dict[str, str]:
    members = [name for names in tree.values() for name in names]
    check_known("tree", members, [*classes, *spec.drop, *(members if spec.keep else ())], spec)
    by_key: dict[str, str] = {}
    for parent, names in tree.items():
        for name in names:
            if by_key.setdefault(key(name, spec), parent) != parent:
                raise DataError(f"`tree` has {name!r} under both {by_key[key(name, spec)]!r} and {parent!r}")
    if alone := [name for name in classes if key(name, spec) not in by_key]:
        notes.add(f"Not in `tree`, so each is a coarse class of its own: {listed(alone)}.")
    return {name: by_key.get(key(name, spec), name) for name in classes}


def _from_column(
    classes: Sequence[str],
    labels: NDArray[np.int64],
    coarse: pa.LargeStringArray,
    spec: DataSpec,
    notes: Notes,
) -> tuple[list[tuple[str, str]], NDArray[np.int64]]:
    """Pairs of class and parent. A label under two parents is two classes, named `parent/label`."""
    distinct, codes = arrays.encode(coarse)
    if len(distinct) > 10 * len(classes):
        raise DataError(
            f"`tree` names the column {spec.tree!r}, which has more values than there are classes"
        )
    cells = distinct.to_pylist()
    spelling = {key(cell, spec): tidy(cell) for cell in sorted(cells)}
    found, labels = np.unique(labels * len(cells) + codes, return_inverse=True)
    pairs = [(classes[pair // len(cells)], spelling[key(cells[pair % len(cells)], spec)]) for pair in found]
    parents: dict[str, set[str]] = {name: set() for name, _ in pairs}
    for name, parent in pairs:
        parents[name] |= {parent} - {""}
    shared = [name for name, own in parents.items() if len(own) > 1]
    if shared:
        notes.add(f"Under several coarse classes, so each became one class for each: {listed(shared)}.")
    return [
        (f"{parent}/{name}", parent or name)
        if len(parents[name]) > 1
        else (name, min(parents[name], default=name))
        for name, parent in pairs
    ], labels
