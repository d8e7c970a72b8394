"""What was read, and what would spoil a comparison."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from data_prep import arrays, checks, corpus, label_sets, numbers, splitting, trees
from data_prep.checks import Finding
from data_prep.cleaning import readable
from data_prep.errors import DataError
from data_prep.names import listed
from data_prep.new_files import read_tests
from data_prep.notes import Notes
from data_prep.spec import DataSpec


@dataclass(frozen=True)
class Summary:
    rows: int
    """The rows that are used."""
    classes: dict[str, int]
    """Their rows. Under `target: number`, they are the parts of the range that shots are drawn from."""
    fingerprint: str
    """A hash of the texts and labels, whatever the form of the file and the order of its rows."""
    rows_read: int
    columns: tuple[str, ...]
    text: tuple[str, ...]
    label: str
    same_columns: bool
    """Whether all files have the text and the label in these columns, as the first file has."""
    splits: dict[str, dict[str, int]]
    """Each split's rows by class; with folds, the first fold's. Empty if the rows cannot be split."""
    own_splits: bool
    """Whether the data came in splits."""
    tree: dict[str, tuple[str, ...]]
    """Empty where each class is its own coarse class."""
    examples: dict[str, str]
    """The start of each class's first text."""
    notes: tuple[str, ...]
    """What was left out, changed, guessed or made."""
    findings: tuple[Finding, ...]
    one_hot: tuple[str, ...] = ()
    """The columns that `label` stands for, where each class has its own."""
    unknown: tuple[str, ...] = ()
    """Those of `classes` that no model is to learn."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The rows of each split. With several labels to a row, that is not the sum of its classes."""
    is_paired: bool = False
    """The two columns of `text` are the sides of a pair."""
    folds: int = 1
    roles: str = ""
    """A sentence that says which columns were read."""
    ids: tuple[str, ...] = ()
    """The classes whose labels are mere ids, with no words for a model to read."""
    target: str = "classes"
    spread: float = 0.0
    """Where the labels have an order, their standard deviation."""

    @property
    def of_what(self) -> str:
        """The words that follow a count of rows."""
        if self.target == "number":
            low, high = next(iter(self.classes)).split()[0], next(reversed(self.classes)).split()[-1]
            return f"rows with numbers from {low} to {high}"
        return f"rows in {len(self.classes):,} {'ordered ' * (self.target == 'ordinal')}classes"


def summarise(spec: DataSpec, base: Path = Path()) -> Summary:
    """Reads as `load` does. Rows that are too few for a study are a finding here, not an error."""
    return summarise_with_texts(spec, 0, base)[0]


def summarise_with_texts(spec: DataSpec, most: int, base: Path = Path()) -> tuple[Summary, list[str]]:
    """Also gives some of the texts, drawn at random whatever the order of the rows."""
    notes = Notes()
    rows = corpus.read(spec, Path(base), notes)
    checks.refuse_unshared_classes(rows)
    tree = rows.tree
    findings = checks.check_rows(rows)
    if rows.only_label:
        findings.append(Finding("unusable", 1, "There is one class only; a classifier needs two or more."))

    names, classes = label_sets.as_classes(tree.classes, rows.labels)

    def by_class(labels: np.ndarray) -> dict[str, int]:
        return dict(zip(names, label_sets.counts(labels, len(names)).tolist(), strict=True))

    if rows.reading.unknown:
        notes.add(
            f"No model learns {listed(rows.reading.unknown)}: their held-out rows count only in ood_auroc."
        )
    tests = read_tests(rows, Path(base), notes)
    splits, sizes = {}, {}
    folds: list[np.ndarray] = []
    try:
        folds, of_splits = splitting.split(rows, spec.default_folds, tests, notes)
    except DataError as error:
        findings.append(Finding("unusable", 1, f"The rows cannot be split: {error}."))
    else:
        findings += of_splits
        for split, name in enumerate(corpus.SPLIT_NAMES):
            if len(own := classes[folds[0] == split]):
                splits[name], sizes[name] = by_class(own), len(own)
    branches: dict[str, tuple[str, ...]] = dict.fromkeys(tree.coarse_classes, ())
    for name, parent in zip(tree.classes, tree.coarse_of, strict=True):
        branches[tree.coarse_classes[parent]] += (name,)
    ordered = np.lexsort((label_sets.kinds(rows.labels), rows.hashes))
    firsts = label_sets.first_rows(classes)
    summary = Summary(
        rows=len(rows.labels),
        classes=by_class(classes),
        fingerprint=rows.fingerprint(
            ordered[rows.given[ordered] == split] for split in range(len(corpus.SPLIT_NAMES))
        ),
        rows_read=rows.rows_read,
        columns=rows.columns,
        text=rows.reading.text,
        label=rows.reading.label or "",
        same_columns=rows.same_columns,
        splits=splits,
        own_splits=bool(rows.given.min() != rows.given.max()),
        tree={} if tree.coarse_classes == tree.classes else branches,
        examples={
            name: readable(rows.texts[firsts[at]].as_py()[:200]) if at in firsts else ""
            for at, name in enumerate(names)
        },
        notes=tuple(notes),
        findings=tuple(findings),
        one_hot=rows.one_hot_columns,
        unknown=rows.reading.unknown,
        sizes=sizes,
        is_paired=bool(rows.spec.pair),
        folds=len(folds) or 1,
        roles=rows.roles,
        ids=trees.ids_among(rows.known, rows.spec),
        target=rows.reading.target,
        spread=_spread(rows),
    )
    return summary, arrays.take(rows.texts, ordered[:most]).to_pylist()


def _spread(rows: corpus.Corpus) -> float:
    if rows.spec.target not in ("ordinal", "number"):
        return 0.0
    values = numbers.values_of(rows.tree.classes)
    return float((rows.labels if np.isnan(values).any() else values[rows.labels]).std())
