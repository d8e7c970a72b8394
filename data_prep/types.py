"""What loading gives: labelled splits and their classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_prep import arrays
from data_prep.reading import Reading


@dataclass(frozen=True)
class Split:
    """Texts, and for each the position of its class in `Dataset.classes`.

    Under `several_labels: multi`, labels are [rows, classes] of 0 and 1, and under `target: number` they
    are floats. A pair is one text, as `as_pair` makes it.
    """

    texts: pa.LargeStringArray
    labels: NDArray[Any]
    groups: NDArray[np.uint64] | None = None
    """Equal for rows that are no independent draws: copies of a text, or rows of one `group`."""

    def __len__(self) -> int:
        return len(self.labels)

    def among(self, rows: NDArray[np.intp]) -> "Split":
        groups = None if self.groups is None else self.groups[rows]
        return Split(arrays.take(self.texts, rows), self.labels[rows], groups)


@dataclass(frozen=True)
class Tree:
    classes: tuple[str, ...]
    words: tuple[tuple[str, ...], ...]
    """The label words of each class: the user's, or else its name."""
    coarse_classes: tuple[str, ...]
    coarse_words: tuple[tuple[str, ...], ...]
    coarse_of: tuple[int, ...]
    """For each class, its position in `coarse_classes`. With no tree, each class is its own."""


NUMBER_TREE = Tree(("value",), (("value",),), ("value",), (("value",),), (0,))
"""A number is predicted as one output, which stands where the classes would."""


@dataclass(frozen=True)
class Dataset(Tree):
    """A data set ready for a study. With k folds, each fold is one of these."""

    train: Split
    validation: Split
    test: Split | None
    fingerprint: str
    """A hash of the rows and labels, whatever form the file had."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """The settings that suit it unless the study has others, such as a preset's template."""
    notes: tuple[str, ...] = ()
    """Sentences for the user: rows left out, splits made, anything that could spoil a comparison."""
    reading: Reading = field(default_factory=Reading, compare=False)
    """The columns and options that its rows were read with, which an exported model remembers."""
    unknown_validation: Split | None = None
    unknown_test: Split | None = None
    """The rows of the `unknown` classes, which no other field includes. They have labels of their own."""
    tests: Mapping[str, Split] = field(default_factory=dict)
    """The further test sets, by name."""
    unknown_tests: Mapping[str, Split] = field(default_factory=dict)
    """Their rows of `unknown` classes, where they have any."""
    limits: tuple[str, ...] = ()
    """Sentences that whoever reads a score on these rows must see too. All folds have the same."""
    ids: tuple[str, ...] = ()
    coarse_ids: tuple[str, ...] = ()
    """The classes, and the coarse ones, whose label words are mere ids."""
