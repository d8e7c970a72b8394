"""What in the rows would spoil a comparison."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from data_prep import arrays, label_sets
from data_prep.cleaning import readable
from data_prep.corpus import SPLIT_NAMES, TEST, TRAIN, VALIDATION, Corpus
from data_prep.errors import DataError
from data_prep.labels import key
from data_prep.names import listed
from data_prep.spec import DataSpec


@dataclass(frozen=True)
class Finding:
    kind: str
    count: int
    message: str
    is_limit: bool = False
    """It bears on what a score means. It is published with the scores, so it quotes no text."""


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
        spellings = np.sort(_distinct(corpus, np.sort(rows)))
        near = np.delete(spellings, np.unique(corpus.keys[spellings], return_index=True)[1])
        what = f"Texts{where} that repeat an earlier one but for case, spacing or punctuation"
        findings += _found(corpus, "near_copy", what, near)
    counts = corpus.counts()
    if rare := [corpus.tree.classes[label] for label in np.flatnonzero(counts < len(SPLIT_NAMES))]:
        message = f"Classes of one or two rows, perhaps typos (see `rename` and `drop`): {listed(rare)}."
        findings.append(Finding("rare_class", len(rare), message))
    if alike := _look_alikes(corpus.tree.classes, corpus.spec):
        message = f"Classes that may be spellings of one another (see `rename`): {listed(alike)}."
        findings.append(Finding("similar_classes", len(alike), message))
    if empty := int(np.count_nonzero(corpus.hashes == arrays.EMPTY_HASH)):
        findings.append(
            Finding("empty", empty, f"Texts that `clean` left empty, and which were kept: {empty:,}.")
        )
    return findings


def check_splits(corpus: Corpus, folds: Sequence[NDArray[np.int64]]) -> list[Finding]:
    """Groups that stand in two splits, and classes that a split lacks."""
    scored = TEST if TEST in folds[0] else VALIDATION
    findings = []
    if corpus.groups is not None:
        for one, other in combinations(range(scored + 1), 2):
            both = np.intersect1d(corpus.groups[folds[0] == one], corpus.groups[folds[0] == other])
            if count := int(np.count_nonzero(both != arrays.EMPTY_HASH)):
                sides = f"{SPLIT_NAMES[one]} and {SPLIT_NAMES[other]}"
                message = f"Values of {corpus.spec.group!r} in both {sides}: {count:,}."
                findings.append(Finding("group_overlap", count, message, is_limit=other == scored))
    for split in range(scored + 1):
        fewest = np.min([corpus.counts(splits == split) for splits in folds], axis=0)
        lacking = (corpus.tree.classes[label] for label in np.flatnonzero(fewest == 0))
        if missing := [name for name in lacking if split != TRAIN or name not in corpus.reading.unknown]:
            where = SPLIT_NAMES[split] + " in some fold" * (len(folds) > 1)
            message = f"Classes missing from {where}: {listed(missing)}."
            findings.append(
                Finding("missing_class", len(missing), message, is_limit=split in (TRAIN, scored))
            )
    return findings


def _look_alikes(classes: Sequence[str], spec: DataSpec) -> list[str]:
    """Classes that differ only in marks between words, a final stop or `.0`, or what a list left."""
    spellings: dict[str, list[str]] = {}
    for name in classes:
        bare = re.sub(r"(?<=\w)[-_ ]+(?=\w)", " ", key(name, spec))
        spellings.setdefault(re.sub(r"^(#|and )|(\.0+| ?[.,;:!?。、।۔]+)$", "", bare), []).append(name)
    return [name for names in spellings.values() if len(names) > 1 for name in names]


def _distinct(corpus: Corpus, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    return rows[np.unique(corpus.hashes[rows], return_index=True)[1]]


def _found(corpus: Corpus, kind: str, what: str, rows: NDArray[np.intp]) -> list[Finding]:
    if not len(rows):
        return []
    example = listed([readable(corpus.texts[int(rows.min())].as_py())])
    return [Finding(kind, len(rows), f"{what}: {len(rows):,}, such as {example}.")]
