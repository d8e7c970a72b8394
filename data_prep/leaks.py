"""Splits in which no model learns from a held-out text: the rows that copy one are left out."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from data_prep import checks, splitting
from data_prep.checks import Finding
from data_prep.corpus import LEFT_OUT, SPLIT_NAMES, TEST, TRAIN, VALIDATION, Corpus
from data_prep.errors import DataError
from data_prep.notes import Notes
from data_prep.types import Split


def split(
    corpus: Corpus, default_folds: int, tests: Mapping[str, Split], notes: Notes
) -> tuple[list[NDArray[np.int64]], list[Finding]]:
    """For each fold, the split of each row; and what in those would spoil a comparison.

    `tests` are the further test sets.
    """
    given, of_given = (corpus.given, []) if corpus.spec.folds else _among_given(corpus)
    folds, of_tests = _of_further_tests(corpus, splitting.assign(corpus, given, default_folds, notes), tests)
    return folds, of_given + of_tests + checks.check_splits(corpus, folds)


def _among_given(corpus: Corpus) -> tuple[NDArray[np.int64], list[Finding]]:
    """The given splits, with each text in just the last one that has it."""
    splits, findings = corpus.given.copy(), []
    for held_out in (TEST, VALIDATION):
        shared = np.isin(corpus.keys, corpus.keys[splits == held_out]) & (splits < held_out)
        where = f"the {SPLIT_NAMES[held_out]} split"
        if TRAIN in splits and shared[splits == TRAIN].all():
            raise DataError(f"no training row is left, since {where} has all their texts")
        splits[shared] = LEFT_OUT
        findings += _told(shared, "training and validation" if held_out == TEST else "training", where)
    return splits, findings


def _of_further_tests(
    corpus: Corpus, folds: list[NDArray[np.int64]], tests: Mapping[str, Split]
) -> tuple[list[NDArray[np.int64]], list[Finding]]:
    """The folds, with no text of a further test set in training or validation. Their test rows stay."""
    splits, findings = np.stack(folds), []
    for name, rows in tests.items():
        assert rows.groups is not None, "a further test set is grouped by its texts' keys"
        shared = np.isin(corpus.keys, rows.groups) & (splits < TEST)
        splits[shared] = LEFT_OUT
        for side in (TRAIN, VALIDATION):
            if not (splits == side).any(1).all():
                raise DataError(f"tests.{name} has every text of the {SPLIT_NAMES[side]} split")
        findings += _told(shared.max(0), "training and validation", f"the test set {name}")
    return list(splits), findings


def _told(left_out: NDArray[np.bool_], sides: str, where: str) -> list[Finding]:
    count = int(left_out.sum())
    message = f"Rows left out of {sides}, because {where} has their text or a near copy: {count:,}."
    return [Finding("overlap", count, message, is_limit=True)] if count else []
