"""Classes that no model learns. Their held-out rows are kept apart, for a model to tell from the rest."""

from dataclasses import replace

import numpy as np

from data_prep.errors import DataError
from data_prep.names import listed
from data_prep.types import Dataset, Split


def set_apart(dataset: Dataset, unknown: tuple[str, ...]) -> Dataset:
    """The data set without these classes, whose validation and test rows become splits of their own."""
    if not unknown:
        return dataset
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
