"""From a study's `data:` to data sets that are ready for trials."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep import checks, corpus, splitting, trees
from data_prep.errors import DataError
from data_prep.names import listed
from data_prep.new_files import are_unknown, read_tests
from data_prep.notes import Notes
from data_prep.presets import PRESETS
from data_prep.spec import DataSpec
from data_prep.types import Dataset, Split


def load(spec: DataSpec, base: Path = Path()) -> tuple[Dataset, ...]:
    """One data set, or one for each fold. Paths in `spec` are relative to `base`."""
    notes = Notes()
    rows = corpus.read(spec, Path(base), notes)
    if not spec.preset and len(rows.columns) > 2 and not ((spec.text or spec.pair) and spec.label):
        notes.add(rows.roles)
    checks.refuse_unshared_classes(rows)
    tree = rows.tree
    if rows.only_label:
        raise DataError(f"every row has the label {rows.only_label!r}; a model needs two classes or more")
    tests = read_tests(rows, Path(base), notes)
    folds, of_splits = splitting.split(rows, spec.default_folds, tests, notes)
    findings = checks.check_rows(rows) + of_splits
    ids = trees.ids_among(rows.known, rows.spec)
    settings = dict(PRESETS[spec.preset].settings) if spec.preset else {}
    if ids:
        settings["name_weight"] = 0.0
    is_apart = {name: are_unknown(own.labels) for name, own in tests.items()}
    known_tests = {name: tests[name].among(np.flatnonzero(~own)) for name, own in is_apart.items()}
    unknown_tests = {
        name: tests[name].among(np.flatnonzero(own)) for name, own in is_apart.items() if own.any()
    }
    every, datasets = Split(rows.texts, rows.labels, splitting.groups(rows)), []
    for splits in folds:
        positions = [np.flatnonzero(splits == split) for split in range(len(corpus.SPLIT_NAMES))]
        train, validation, test = map(every.among, positions)
        datasets.append(
            Dataset(
                **vars(tree),
                train=train,
                validation=validation,
                test=test if len(test) else None,
                fingerprint=rows.fingerprint(positions),
                settings=settings,
                ids=ids,
                coarse_ids=trees.ids_among(tree.coarse_classes, rows.spec),
                reading=rows.reading,
                tests=known_tests,
                unknown_tests=unknown_tests,
                notes=(*notes, *(found.message for found in findings if not found.is_limit)),
                limits=tuple(found.message for found in findings if found.is_limit),
            )
        )
    return tuple(
        _set_apart(dataset, rows.reading.unknown) if rows.reading.unknown else dataset for dataset in datasets
    )


def _set_apart(dataset: Dataset, unknown: tuple[str, ...]) -> Dataset:
    """The data set without these classes, whose validation and test rows become splits of their own."""
    is_known = np.array([name not in unknown for name in dataset.classes])
    kept = np.flatnonzero(is_known).tolist()
    parents = sorted({dataset.coarse_of[position] for position in kept})

    def among(split: Split | None, classes: np.ndarray) -> Split | None:
        if split is None or not len(rows := np.flatnonzero(classes[split.labels])):
            return None
        return replace(split.among(rows), labels=(np.cumsum(classes) - 1)[split.labels[rows]])

    splits = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    known = {name: among(split, is_known) for name, split in splits.items()}
    for name, split in splits.items():
        if split is not None and known[name] is None:
            raise DataError(f"every row of the {name} split is of an `unknown` class: {listed(unknown)}")
    apart = {name: among(split, ~is_known) for name, split in splits.items()}
    train, validation, test = (len(split or ()) for split in apart.values())
    note = (
        f"No model learns {listed(unknown)}. Their {validation:,} validation and {test:,} test rows count "
        f"only in ood_auroc" + f", and their {train:,} training rows are left out" * bool(train) + "."
    )
    return replace(
        dataset,
        classes=tuple(dataset.classes[position] for position in kept),
        words=tuple(dataset.words[position] for position in kept),
        coarse_classes=tuple(dataset.coarse_classes[parent] for parent in parents),
        coarse_words=tuple(dataset.coarse_words[parent] for parent in parents),
        coarse_of=tuple(parents.index(dataset.coarse_of[position]) for position in kept),
        train=known["train"] or dataset.train,
        validation=known["validation"] or dataset.validation,
        test=known["test"],
        unknown_validation=apart["validation"],
        unknown_test=apart["test"],
        notes=(*dataset.notes, note),
    )
