"""A model's new file, of texts to predict on or rows to score, read as its training data was."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_prep import arrays, columns, corpus, formats, label_sets, labels, one_hot
from data_prep.cleaning import as_pair, copy_keys
from data_prep.errors import DataError
from data_prep.formats import streams
from data_prep.formats.cells import LIST_JOINER, Table
from data_prep.names import SPLITS, TEXT_COLUMNS, fold, listed
from data_prep.notes import Notes
from data_prep.reading import LAYOUT_OPTIONS, ROW_OPTIONS, Reading
from data_prep.sources import files
from data_prep.spec import DataSpec, checked
from data_prep.types import Split

_LEFT_OUT, UNKNOWN = -1, -2
"""The labels of rows whose class training left out, or set apart as `unknown`."""
_ASKING = ("?", "？")


class TextRows(NamedTuple):
    texts: list[str]
    carried: dict[str, list[str]]
    """The same rows' cells in other columns, by the names that were asked for."""


def read_new_texts(
    path: Path, trained: Reading, notes: Notes, carry: Sequence[str] = (), **options: Any
) -> Iterator[TextRows]:
    """Batches of texts in the file's order, empty ones too, for a model whose data was read as `trained`."""
    spec = _spec_for(path, trained, options, notes)
    tables = (Table(path.name, batch) for batch in formats.read_file(path, spec, notes))
    first = next(tables, None)
    if first is None:
        notes.add(f"{path.name} holds no rows.")
        return
    if options.get("header") is None:
        _check_first_line(first, notes)
    names = _text_columns(first, spec if _typed_text(options) else None, trained, notes)
    carried = {typed: columns.named(first, typed, "--keep") for typed in carry}
    for table in chain([first], tables):
        # Records of JSON may lack a key for a whole batch.
        needed = dict.fromkeys([*names, *carried.values()], arrays.strings([]))
        table = Table.gather(table.name, [table.columns, needed])
        cells = {
            typed: [cell.replace(LIST_JOINER, ",") for cell in table.columns[name].to_pylist()]
            for typed, name in carried.items()
        }
        parts = [[name] for name in names] if trained.is_paired else [list(names)]
        sides = [list(chain(*columns.texts(table, own, spec.max_characters, notes))) for own in parts]
        yield TextRows(list(map(as_pair, *sides)) if trained.is_paired else sides[0], cells)


def are_unknown(found: NDArray[Any]) -> NDArray[np.bool_]:
    """[rows], from the labels that `read_labelled` gives."""
    return (found == UNKNOWN).reshape(len(found), -1).any(1) & (not label_sets.are_numbers(found))


def read_tests(training: corpus.Corpus, base: Path, notes: Notes) -> dict[str, Split]:
    """The files under `tests`, read as the training data was."""
    tests = {}
    for name, entry in training.spec.tests.items():
        paths = {key: base / Path(entry[key]).expanduser() for key in ("file", "label_file") if key in entry}
        options: dict[str, Any] = entry | paths | {"clean": training.spec.clean}
        path, only, own = options.pop("file"), options.pop("split", None), Notes()
        try:
            if not path.exists():
                raise DataError(f"there is no file or folder {path}")
            rows = read_labelled(path, training.reading, training.known, own, only and str(only), **options)
        except DataError as error:
            raise DataError(f"tests.{name}: {_in_study_words(str(error))}") from None
        tests[name] = replace(rows, groups=copy_keys(rows.texts))
        for note in own:
            notes.add(f"Test set {name}: {_in_study_words(note)}")
    return tests


def _in_study_words(message: str) -> str:
    """The reader speaks of the flags of `evaluate`."""
    message = message.replace("--label-separator", "`label_separator`")
    return re.sub(r"--(text|label|split|header|rename|drop)\b( OLD=NEW)?", r"`\1`", message)


def read_labelled(
    path: Path,
    trained: Reading,
    classes: Sequence[str],
    notes: Notes,
    only: str | None = None,
    **options: Any,
) -> Split:
    """The rows of a file or folder, or those of the split `only`. `options` are DataSpec's."""
    spec = _spec_for(path, trained, options, notes)
    table = _first_rows(path, spec)
    if not len(table):
        raise DataError(f"{path} holds no rows")
    text = _text_columns(table, spec if _typed_text(options) else None, trained, notes)
    changes: dict[str, Any] = {"text": None, "pair": text} if trained.is_paired else {"text": text}
    has_label = _has_columns(table, (trained.label or "",), trained) or one_hot.find(table, spec, text)
    marked = one_hot.classes_of(table, trained.label or "") if trained.has_several_labels else []
    if not options.get("label") and 0 < len(lacking := set(marked) - set(table.columns)) < len(marked):
        raise DataError(f"{path.name} lacks the label columns {listed(sorted(lacking))}, which training had")
    if not options.get("label") and not has_label:
        changes["label"] = None
    class_of = {name: name for name in classes} | trained.classes
    rows = corpus.read(spec.model_copy(update=changes), Path(), notes, class_of)
    notes.add(f"The labels are read from column {rows.reading.label!r} (see --label).")

    chosen = _of_split(rows, only, path, notes)
    if spec.target == "number":
        return Split(arrays.take(rows.texts, chosen), rows.labels[chosen])
    found = [rows.tree.classes[position] for position in np.flatnonzero(rows.counts(chosen))]
    known = _positions(classes, trained, spec)
    if unknown := [name for name in found if labels.key(name, spec) not in known]:
        raise DataError(
            f"{path.name} has the labels {listed(unknown)}, which the model cannot give: its classes are "
            f"{listed(classes)}. Map them with --rename OLD=NEW, or leave their rows out with --drop. "
            "If they join several labels, set --label-separator"
        )
    positions = [known.get(labels.key(name, spec), _LEFT_OUT) for name in rows.tree.classes]
    if rows.labels.ndim == 2:
        marks = label_sets.gathered(rows.labels[chosen], np.array(positions), len(classes))
        if absent := [name for name, count in zip(classes, marks.sum(0), strict=True) if not count]:
            notes.add(f"No row has {listed(absent)}, so macro F1 counts each of those as 0.")
        return Split(arrays.take(rows.texts, chosen), marks)
    targets = np.array(positions, np.int64)[rows.labels]
    kept = chosen[targets[chosen] != _LEFT_OUT]
    gone = [name for name in found if known[labels.key(name, spec)] == _LEFT_OUT]
    notes.tally(f"Rows labelled {listed(gone)}, left out as in training", count=len(chosen) - len(kept))
    if len(kept) and (targets[kept] == UNKNOWN).all():
        raise DataError(f"every row of {path.name} is of a class that was `unknown` in training")
    if not len(kept):
        raise DataError(f"every row of {path.name} has a label that training left out: {listed(gone)}")
    return Split(arrays.take(rows.texts, kept), targets[kept])


def _positions(classes: Sequence[str], trained: Reading, spec: DataSpec) -> dict[str, int]:
    """Each label's class. A label means what it meant in the training data, or else the class of its name."""
    own = {name: position for position, name in enumerate(classes)}
    own |= dict.fromkeys(trained.unknown, UNKNOWN)
    known = {labels.key(name, spec): position for name, position in own.items()}
    for label, name in trained.classes.items():
        if name in own or not name:
            known[labels.key(label, spec)] = own.get(name, _LEFT_OUT)
    return known


def _of_split(rows: corpus.Corpus, only: str | None, path: Path, notes: Notes) -> np.ndarray:
    present = [corpus.SPLIT_NAMES[split] for split in np.unique(rows.given)]
    if only is None:
        if len(present) > 1:
            notes.add(f"The splits {listed(present)} are scored together (see --split).")
        return np.arange(len(rows.labels))
    only = SPLITS.get(fold(only), only)
    if only not in present:
        raise DataError(f"{path.name} has no split {only!r}; its rows count as {listed(present)}")
    return np.flatnonzero(rows.given == corpus.SPLIT_NAMES.index(only))


def _typed_text(options: Mapping[str, Any]) -> Any:
    """A model of pairs takes its two columns under either name."""
    return options.get("pair") or options.get("text")


def _spec_for(path: Path, trained: Reading, options: Mapping[str, Any], notes: Notes) -> DataSpec:
    """The caller's options, then those of training that suit this file."""
    if options.get("pair") and not trained.is_paired:
        raise DataError("`pair` names two columns, but the training data has single texts")
    given = {**options, "pair": None, "text": _typed_text(options)}
    typed = {name: value for name, value in given.items() if value is not None}
    # Named here, the training's columns mark a row as the header.
    named = {"text": trained.text or None, "label": trained.label}

    def with_options(inherited: Mapping[str, Any]) -> DataSpec:
        return checked({**named, **trained.among(ROW_OPTIONS), **inherited, **typed, "file": path})

    inherited = trained.among(("encoding",))
    if inherited and _is_unicode(path):
        inherited = {}
    layout = trained.among(LAYOUT_OPTIONS)
    if all(map(str.isdecimal, trained.text)):
        # With no header to find below them, the lines that it skips may be rows.
        layout.pop("skip", None)
    if layout and _suits(path, with_options(inherited | layout), trained):
        inherited |= layout
    if used := [f"{name} {value!r}" for name, value in inherited.items() if name not in typed]:
        notes.add(f"{path.name} is read with the options of the training data: {', '.join(used)}.")
    return with_options(inherited)


def _first_rows(path: Path, spec: DataSpec) -> Table:
    if path.is_dir() or spec.label_file:
        return files.read(spec, Path(), Notes())[0][1]
    return Table(path.name, next(formats.read_file(path, spec, Notes()), {}))


def _text_columns(table: Table, typed: DataSpec | None, trained: Reading, notes: Notes) -> tuple[str, ...]:
    """`typed` is the spec, if the caller named its text columns. Otherwise they are those of training."""
    if typed is not None:
        names = columns.find_text(table, typed.text)
    elif _has_columns(table, trained.text, trained) and not _text_has_moved(table, trained):
        names = trained.text
    else:
        _check_no_part_is_lost(table, trained)
        names = columns.find_text(table, None)
    if trained.is_paired and len(names) != 2:
        raise _no_pair(table, trained)
    if len(table.columns) > 1 or table.headed:
        source = f"column{'s' * (len(names) > 1)} {listed(names)}"
    else:
        source = "only column"
    if names == trained.text:
        source += ", as in training"
    elif trained.text:
        source += f"; the model was trained on {listed(trained.text)} (see --text)"
    elif typed is None and len(table.columns) > 1:
        source += "; that is a guess, since the model does not record its columns (see --text)"
    notes.add(f"The texts of {table.name} are read from its {source}.")
    blank = [name for name in names if not any(map(str.strip, table.columns[name][:1000].to_pylist()))]
    if blank and len(names) > 1:
        notes.add(f"In its first rows, nothing stands under {listed(blank)}.")
    if all(columns.holds_ids(table, name) for name in names):
        example = listed(filter(None, table.columns[names[0]][:1].to_pylist()))
        notes.add(
            f"They look like ids or numbers ({example}) and not texts, so the answers may mean nothing."
        )
    return names


def _has_columns(table: Table, names: tuple[str, ...], trained: Reading) -> bool:
    """Whether these columns of the training data are in the table. A number must mean the same in both."""
    if not names or not set(names) <= set(table.columns):
        return False
    lacks_label = trained.label == str(trained.width) and len(table.columns) == trained.width - 1
    return table.headed or lacks_label or trained.width in (0, len(table.columns))


def _check_first_line(table: Table, notes: Notes) -> None:
    """One column has no neighbours to show whether it has a header, and a wrong guess shifts every answer."""
    if table.headed:
        return
    if len(table.columns) > 1:
        row = listed(cell for column in table.columns.values() for cell in column[:1].to_pylist())
        notes.add(f"The first row of {table.name} is read as data and not a header (see --header): {row}.")
        return
    first, *rest = [cell.strip() for cell in table.columns["1"][:1000].to_pylist() if cell.strip()] or [""]
    if rest and _may_be_heading(first, rest, table.name) and not columns.holds_ids(table, "1"):
        raise DataError(
            f"the first line of {table.name}, {listed([first])}, may be a header or a text; "
            "pass --header or --no-header (in Python, header=True or header=False)"
        )
    if first:
        notes.add(f"The first line, {listed([first])}, is read as a text and not a header (see --header).")


def _may_be_heading(first: str, rest: list[str], name: str) -> bool:
    """A short phrase above longer texts; or, in a spreadsheet, a survey's question above its answers."""
    if first.endswith(_ASKING):
        questions = sum(text.endswith(_ASKING) for text in rest)
        return formats.is_named_as_table(Path(name)) and len(rest) >= 5 and questions <= len(rest) / 20
    is_phrase = len(first.split()) <= 4 and not first.endswith((".", "!", "。", "！"))
    return is_phrase and 1.5 * len(first) < median(map(len, rest))


def _text_has_moved(table: Table, trained: Reading) -> bool:
    """With no header, whether ids or labels stand where the texts stood, and sentences elsewhere."""
    if table.headed:
        return False
    wordy = {name for name in table.columns if columns.holds_sentences(table, name)}
    if not wordy or not wordy.isdisjoint(trained.text):
        return False
    is_other_shape = len(table.columns) != trained.width
    return is_other_shape or all(
        columns.holds_ids(table, name) or columns.recurring(table, [name]) for name in trained.text
    )


def _check_no_part_is_lost(table: Table, trained: Reading) -> None:
    """A text that was joined from several columns can come in one, but not as some of its parts."""
    if trained.is_paired:
        raise _no_pair(table, trained)
    if len(trained.text) < 2:
        return
    has_part = table.headed and any(name in table.columns for name in trained.text)
    if has_part or (len(table.columns) > 1 and "text" not in table.columns):
        raise DataError(
            f"the model was trained on the columns {listed(trained.text)} joined, but {table.name} has "
            f"{listed(table.columns)}; name the columns to read with --text (in Python, text=[...])"
        )


def _no_pair(table: Table, trained: Reading) -> DataError:
    return DataError(
        f"the model reads pairs, and was trained on the columns {listed(trained.text)}; {table.name} has "
        f"{listed(table.columns)}. Name the two to read, in order, with --text (in Python, text=[...])"
    )


def _is_unicode(path: Path) -> bool:
    if path.is_dir():
        return all(_is_unicode(file) for file in path.rglob("[!.]*") if file.is_file())
    with suppress(DataError, OSError):
        return streams.find_encoding(path, None, Notes()).lower().startswith(("utf", "ascii"))
    return False


def _suits(path: Path, spec: DataSpec, trained: Reading) -> bool:
    """Whether these options give the training's text columns, and leave no header among the rows."""
    try:
        table = _first_rows(path, spec)
    except DataError:
        return False
    if not len(table) or not _has_columns(table, trained.text, trained):
        return False
    if not table.headed and len(table.columns) == 1:
        return False  # Any file gives that under a separator that it lacks.
    return fold(table.columns[trained.text[0]][0].as_py()) not in set().union(*TEXT_COLUMNS)
