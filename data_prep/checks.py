"""What in the rows would spoil a comparison."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from data_prep import arrays, label_sets, pairs
from data_prep.corpus import SPLIT_NAMES, Corpus
from data_prep.errors import DataError
from data_prep.names import listed


@dataclass(frozen=True)
class Finding:
    kind: str
    count: int
    message: str


def refuse_unshared_classes(corpus: Corpus) -> None:
    """A given split with none of the training classes would score 0 whatever the model. Folds pool them."""
    names = np.array(corpus.tree.classes, object)
    trained, *held_out = (
        names[np.flatnonzero(corpus.counts(corpus.given == split))].tolist()
        for split in range(len(SPLIT_NAMES))
    )
    for name, own in zip(SPLIT_NAMES[1:], held_out, strict=True):
        if corpus.spec.folds is None and trained and own and set(trained).isdisjoint(own):
            raise DataError(
                f"the {name} split shares no class with the training split: it has {listed(own)}, and train "
                f"has {listed(trained)}. If these are the same classes spelt in two ways, join them with "
                "`rename` or `names`"
            )


def check_rows(corpus: Corpus) -> list[Finding]:
    """Repeats and conflicts within each split as it was given, odd classes and empty texts."""
    findings, kinds = [], label_sets.kinds(corpus.labels)
    present = np.flatnonzero(np.bincount(corpus.given)).tolist()
    for split in present:
        rows = np.flatnonzero(corpus.given == split)
        rows = rows[np.lexsort((kinds[rows], corpus.hashes[rows]))]
        hashes, labels = corpus.hashes[rows], kinds[rows]
        where = f" in {SPLIT_NAMES[split]}" if len(present) > 1 else ""
        repeat = hashes[1:] == hashes[:-1]
        conflict = rows[1:][repeat & (labels[1:] != labels[:-1])]
        findings += _found(corpus, "repeated", f"Rows{where} that repeat an earlier text", rows[1:][repeat])
        findings += _found(
            corpus, "conflicting", f"Texts{where} with differing labels", _distinct(corpus, conflict)
        )
    counts = corpus.counts()
    if rare := [corpus.tree.classes[label] for label in np.flatnonzero(counts < len(SPLIT_NAMES))]:
        message = f"Classes of one or two rows, perhaps typos (see `rename` and `drop`): {listed(rare)}."
        findings.append(Finding("rare_class", len(rare), message))
    if alike := _look_alikes(corpus.tree.classes):
        message = f"Classes that may be spellings of one another (see `rename`): {listed(alike)}."
        findings.append(Finding("similar_classes", len(alike), message))
    if empty := int(np.count_nonzero(corpus.hashes == arrays.EMPTY_HASH)):
        findings.append(
            Finding("empty", empty, f"Texts that `clean` left empty, and which were kept: {empty:,}.")
        )
    return findings


def check_splits(corpus: Corpus, splits: NDArray[np.int64]) -> list[Finding]:
    """Texts and groups that stand in two splits, and classes that a split lacks."""
    findings = []
    rows = {
        name: own for split, name in enumerate(SPLIT_NAMES) if len(own := np.flatnonzero(splits == split))
    }
    groups = corpus.groups
    for one, other in combinations(rows, 2):
        shared = rows[other][_among(corpus.hashes[rows[other]], corpus.hashes[rows[one]])]
        findings += _found(corpus, "overlap", f"Texts in both {one} and {other}", _distinct(corpus, shared))
        if groups is not None:
            both = np.setdiff1d(np.intersect1d(groups[rows[one]], groups[rows[other]]), arrays.EMPTY_HASH)
            if len(both):
                message = f"Values of {corpus.spec.group!r} in both {one} and {other}: {len(both):,}."
                findings.append(Finding("group_overlap", len(both), message))
    for name, own in rows.items():
        counts = corpus.counts(own)
        lacking = (corpus.tree.classes[label] for label in np.flatnonzero(counts == 0))
        if missing := [own for own in lacking if name != "train" or own not in corpus.unknown]:
            findings.append(
                Finding("missing_class", len(missing), f"Classes missing from {name}: {listed(missing)}.")
            )
    return findings


def _look_alikes(classes: Sequence[str]) -> list[str]:
    """Classes that differ only in letters' width, marks between words, or a final stop or `.0`."""
    spellings: dict[str, list[str]] = {}
    for name in classes:
        bare = re.sub(r"(?<=\w)[-_ ]+(?=\w)", " ", unicodedata.normalize("NFKC", name))
        spellings.setdefault(re.sub(r"(\.0+|[.,;:!]+)$", "", bare), []).append(name)
    return [name for names in spellings.values() if len(names) > 1 for name in names]


def _among(values: NDArray[np.uint64], others: NDArray[np.uint64]) -> NDArray[np.bool_]:
    others = np.sort(others)
    return others[np.minimum(np.searchsorted(others, values), len(others) - 1)] == values


def _distinct(corpus: Corpus, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    return rows[np.unique(corpus.hashes[rows], return_index=True)[1]]


def _found(corpus: Corpus, kind: str, what: str, rows: NDArray[np.intp]) -> list[Finding]:
    if not len(rows):
        return []
    example = listed([pairs.readable(corpus.texts[int(rows.min())].as_py())])
    return [Finding(kind, len(rows), f"{what}: {len(rows):,}, such as {example}.")]
