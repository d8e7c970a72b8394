"""Makes the missing splits: stratified, seeded, and with no text, near copy or group on both sides.

No model learns from a held-out text: the rows that copy one are left out.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from data_prep import arrays, checks, label_sets
from data_prep.checks import Finding
from data_prep.corpus import LEFT_OUT, SPLIT_NAMES, TEST, TRAIN, VALIDATION, Corpus
from data_prep.errors import DataError
from data_prep.notes import Notes
from data_prep.types import Split

DEFAULT_SHARES = (0.7, 0.15, 0.15)
CARVED_SHARES = (0.85, 0.15)


def split(
    corpus: Corpus, default_folds: int, tests: Mapping[str, Split], notes: Notes
) -> tuple[list[NDArray[np.int64]], list[Finding]]:
    """For each fold, the split of each row; and what in those would spoil a comparison.

    `tests` are the further test sets.
    """
    given, of_given = (corpus.given, []) if corpus.spec.folds else _among_given(corpus)
    folds, of_tests = _of_further_tests(corpus, _assigned(corpus, given, default_folds, notes), tests)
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


@dataclass(frozen=True)
class Units:
    """Rows with one lot stay together. Lots come from the texts, so the rows' order does not count."""

    lots: NDArray[np.uint64]
    labels: NDArray[np.int64]

    def among(self, rows: NDArray[np.bool_]) -> "Units":
        return Units(self.lots[rows], self.labels[rows])


def _assigned(
    corpus: Corpus, given: NDArray[np.int64], default_folds: int, notes: Notes
) -> list[NDArray[np.int64]]:
    """For each fold, or just once, the split of each row. `given` is the corpus's, less the rows left out."""
    has_own_splits = given.min() != given.max()
    if corpus.spec.folds is not None:
        pooled = " The given splits were pooled for that." if has_own_splits else ""
        notes.add(f"Made {corpus.spec.folds} folds, {_manner(corpus)}.{pooled}")
        return _folds(_units(corpus), corpus.spec.folds)
    return [_completed(given, corpus, notes)] if has_own_splits else _made(corpus, default_folds, notes)


def _completed(given: NDArray[np.int64], corpus: Corpus, notes: Notes) -> NDArray[np.int64]:
    """The given splits, with a validation split from the training rows if they have none."""
    if TRAIN not in given:
        raise DataError("the training split has no rows")
    if VALIDATION in given:
        if corpus.spec.split is not None:
            raise DataError("`split` has nothing to do: the data comes with its own splits")
        return given
    shares = corpus.spec.split or CARVED_SHARES
    if len(shares) > 2:
        raise DataError("the data has a test split, so `split` takes two shares: train and validation")
    splits = given.copy()
    splits[given == TRAIN] = _share_out(_units(corpus).among(given == TRAIN), shares)
    notes.add(f"Split the training rows into {_described(splits, len(shares))}: {_manner(corpus)}.")
    return splits


def _made(corpus: Corpus, default_folds: int, notes: Notes) -> list[NDArray[np.int64]]:
    units, shares = _units(corpus), corpus.spec.split or DEFAULT_SHARES
    splits = _share_out(units, shares)
    if corpus.spec.split is None and (folds := _folds_in_place_of(splits, units, corpus, default_folds)):
        notes.add(f"Made {len(folds)} folds, so that `decide` tests on every row: {_manner(corpus)}.")
        return folds
    notes.add(f"Split the rows into {_described(splits, len(shares))}: {_manner(corpus)}.")
    return [splits]


def _manner(corpus: Corpus) -> str:
    apart = "no text" + (f" or value of {corpus.spec.group!r}" if corpus.spec.group else "")
    return f"stratified, with seed {corpus.spec.seed} and {apart} on both sides"


def _described(splits: NDArray[np.int64], count: int) -> str:
    sizes = _sizes(splits[splits != LEFT_OUT], count)
    return ", ".join(f"{name} {size:,}" for name, size in zip(SPLIT_NAMES, sizes, strict=False))


def _sizes(splits: NDArray[np.int64], count: int) -> list[int]:
    sizes = np.bincount(splits, minlength=count)[:count].tolist()
    if 0 in sizes:
        raise DataError(
            f"{len(splits):,} rows leave the {SPLIT_NAMES[sizes.index(0)]} split empty, since equal texts "
            "and rows of one `group` stay together; add rows, or make fewer splits with `split` or `folds`"
        )
    return sizes


def _folds_in_place_of(
    plain: NDArray[np.int64], units: Units, corpus: Corpus, most: int
) -> list[NDArray[np.int64]]:
    """As many as leave no split without the known or the unknown rows that it has in `plain`. Maybe none.

    Each must also test two lots, or nothing would tell how scores vary between them.
    """
    unknown = [corpus.tree.classes.index(name) for name in corpus.reading.unknown]
    is_unknown = np.isin(units.labels, unknown)

    def filled(splits: NDArray[np.int64]) -> set[int]:
        return set(np.flatnonzero(np.bincount(2 * splits + is_unknown)).tolist())

    for count in range(most, 1, -1):
        with suppress(DataError):
            folds = _folds(units, count)
            if all(filled(plain) <= filled(each) and np.ptp(units.lots[each == TEST]) for each in folds):
                return folds
    return []


def _folds(units: Units, count: int) -> list[NDArray[np.int64]]:
    held_out = _share_out(units, [1] * count, fill_first=False)
    folds = []
    for number in range(count):
        rest = held_out != number
        splits = np.full(len(rest), TEST)
        # New lots for each fold, or the same rows would validate them all.
        mixed = Units(units.lots * np.uint64(0x9E3779B97F4A7C15 + 2 * number), units.labels)
        splits[rest] = _share_out(mixed.among(rest), CARVED_SHARES)
        _sizes(splits, len(SPLIT_NAMES))
        folds.append(splits)
    return folds


def groups(corpus: Corpus) -> NDArray[np.uint64]:
    """Equal for the rows that stay together."""
    return corpus.keys if corpus.groups is None else _units(corpus).lots


def _units(corpus: Corpus) -> Units:
    lots = _least_of_copies(arrays.hashes(corpus.texts, corpus.spec.seed, lower=True), corpus.keys)
    strata = label_sets.strata(corpus.labels)
    if corpus.groups is None:
        return Units(lots, strata)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    groups = np.where(corpus.groups == arrays.EMPTY_HASH, lots, corpus.groups)
    nodes, ends = np.unique(np.concatenate([lots, groups]), return_inverse=True)
    links = coo_array((np.ones(len(lots), bool), ends.reshape(2, -1)), shape=(len(nodes), len(nodes)))
    count, component = connected_components(links, directed=False)
    of_row = component[ends[: len(lots)]]
    mixed = np.zeros(count, np.uint64)
    np.add.at(mixed, of_row, lots)
    return Units(mixed[of_row], strata)


def _share_out(units: Units, shares: Sequence[float], fill_first: bool = True) -> NDArray[np.int64]:
    """Each row's part. Units of several rows are placed first, and single rows even out the classes."""
    _, unit, sizes = np.unique(units.lots, return_inverse=True, return_counts=True)
    counts = np.bincount(units.labels)
    targets = np.outer(counts, shares) / sum(shares)
    parts = _place_large(unit, sizes, units.labels, targets)
    held = np.zeros(targets.shape, np.int64)
    np.add.at(held, (units.labels[parts >= 0], parts[parts >= 0]), 1)
    single = np.flatnonzero(parts < 0)
    single = single[np.lexsort((unit[single], units.labels[single]))]
    owed, start = np.zeros(len(shares)), 0
    for label, count in enumerate(np.bincount(units.labels[single]).tolist()):
        need = np.maximum(targets[label] - held[label], 0)
        exact = need * count / max(need.sum(), 1e-9)
        amounts = _round(exact, owed, count, held[label] == 0 if fill_first else np.zeros(len(shares), bool))
        owed += exact - amounts
        parts[single[start : start + count]] = np.repeat(np.arange(len(shares)), amounts)
        start += count
    return parts


def _round(
    exact: NDArray[np.float64], owed: NDArray[np.float64], total: int, lacking: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Whole numbers that add up to `total`. Parts that lack the class come first, then those owed most."""
    least = (lacking & (np.cumsum(lacking) <= total)).astype(np.int64)
    amounts = np.maximum(exact.astype(np.int64), least)
    while amounts.sum() > total:
        amounts[np.argmax(amounts - least)] -= 1
    while amounts.sum() < total:
        amounts[np.argmax(np.where(amounts < exact, exact + owed - amounts, -np.inf))] += 1
    return amounts


def _place_large(
    unit: NDArray[np.intp], sizes: NDArray[np.intp], labels: NDArray[np.int64], targets: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Largest first, each unit of several rows goes where its classes are least full. Other rows get -1."""
    large = sizes[unit] > 1
    pairs, counts = np.unique(unit[large] * len(targets) + labels[large], return_counts=True)
    order = np.argsort(-sizes[pairs // len(targets)], kind="stable")
    owners, classes = np.divmod(pairs[order], len(targets))
    wanted = targets.tolist()
    held = [[0] * len(own) for own in wanted]
    part_of = np.full(len(sizes), -1, np.int64)
    entries = zip(owners.tolist(), classes.tolist(), counts[order].tolist(), strict=True)
    for owner, own in groupby(entries, key=lambda entry: entry[0]):
        content = [(label, count) for _, label, count in own]
        fullness = [0.0] * targets.shape[1]
        for label, count in content:
            for part, target in enumerate(wanted[label]):
                # An empty part is served early, or a few large groups would leave it without rows.
                fullness[part] += count * (held[label][part] + count / 4) / target
        part_of[owner] = best = fullness.index(min(fullness))
        for label, count in content:
            held[label][best] += count
    return part_of[unit]


def _least_of_copies(values: NDArray[np.uint64], own_keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each row, the least value among its copies. A row with none keeps its own."""
    distinct, text = np.unique(own_keys, return_inverse=True)
    least = np.full(len(distinct), np.iinfo(np.uint64).max)
    np.minimum.at(least, text, values)
    return least[text]
