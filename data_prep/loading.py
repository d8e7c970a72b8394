"""From a study's `data:` to data sets that are ready for trials."""

from pathlib import Path

import numpy as np

from data_prep import checks, corpus, label_words, leaks, splitting
from data_prep.errors import DataError
from data_prep.further_tests import read_tests, with_tests
from data_prep.notes import Notes
from data_prep.presets import PRESETS
from data_prep.spec import DataSpec
from data_prep.types import Dataset, Split
from data_prep.unknown import set_apart


def load(spec: DataSpec, base: Path = Path()) -> tuple[Dataset, ...]:
    """One data set, or one for each fold. Paths in `spec` are relative to `base`."""
    notes = Notes()
    rows = corpus.read(spec, Path(base), notes)
    if not spec.preset and len(rows.columns) > 2 and not ((spec.text or spec.pair) and spec.label):
        notes.add(rows.roles)
    checks.refuse_unshared_classes(rows)
    tree = rows.tree
    if len(tree.classes) < 2:
        raise DataError(
            f"every row has the label {tree.classes[0]!r}; a classifier needs two classes or more"
        )
    tests = read_tests(rows, Path(base), notes)
    folds, of_splits = leaks.split(rows, spec.default_folds, tests, notes)
    findings = checks.check_rows(rows) + of_splits
    ids = label_words.ids_among(rows.known, rows.spec)
    settings = dict(PRESETS[spec.preset].settings) if spec.preset else {}
    if ids:
        settings["name_weight"] = 0.0
    every, datasets = Split(rows.texts, rows.labels, splitting.groups(rows)), []
    for splits in folds:
        positions = [np.flatnonzero(splits == split) for split in range(len(corpus.SPLIT_NAMES))]
        train, validation, test = map(every.among, positions)
        datasets.append(
            Dataset(
                classes=tree.classes,
                words=tree.words,
                coarse_classes=tree.coarse_classes,
                coarse_words=tree.coarse_words,
                coarse_of=tree.coarse_of,
                train=train,
                validation=validation,
                test=test if len(test) else None,
                fingerprint=rows.fingerprint(positions),
                settings=settings,
                ids=ids,
                coarse_ids=label_words.ids_among(tree.coarse_classes, rows.spec),
                reading=rows.reading,
                notes=(*notes, *(found.message for found in findings if not found.is_limit)),
                limits=tuple(found.message for found in findings if found.is_limit),
            )
        )
    return tuple(with_tests(set_apart(dataset, rows.unknown), tests) for dataset in datasets)
