"""From a study's `data:` to data sets that are ready for trials, or to a summary of what was read."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from data_prep import arrays, checks, corpus, label_sets, numbers, splitting, trees
from data_prep.checks import Finding
from data_prep.cleaning import readable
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
    is_valued = rows.spec.target == "ordinal" and numbers.are_measured(rows.tree.classes)
    return float((numbers.values_of(rows.tree.classes)[rows.labels] if is_valued else rows.labels).std())
