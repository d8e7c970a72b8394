"""Decides how a model's new file is read: as its training data was, as far as the two agree."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from data_prep import columns, formats
from data_prep.errors import DataError
from data_prep.formats import encodings
from data_prep.formats.batch import Table
from data_prep.names import TEXT_COLUMNS, fold, listed
from data_prep.notes import Notes
from data_prep.reading import LAYOUT_OPTIONS, ROW_OPTIONS, Reading
from data_prep.sources import files
from data_prep.spec import DataSpec, checked

_ASKING = ("?", "？")


def with_pair_as_text(options: Mapping[str, Any], trained: Reading) -> dict[str, Any]:
    """A model of pairs takes its two columns under either name."""
    others = {name: value for name, value in options.items() if name != "pair"}
    if options.get("pair") and not trained.is_paired:
        raise DataError("`pair` names two columns, but the training data has single texts")
    return others | {"text": options.get("pair") or options.get("text")}


def spec_for(path: Path, trained: Reading, options: Mapping[str, Any], notes: Notes) -> DataSpec:
    """The caller's options, then those of training that suit this file."""
    typed = {name: value for name, value in options.items() if value is not None}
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


def first_rows(path: Path, spec: DataSpec) -> Table:
    if path.is_dir() or spec.label_file:
        return files.read(spec, Path(), Notes())[0][1]
    return Table(path.name, next(formats.read_file(path, spec, Notes()), {}))


def text_columns(table: Table, typed: DataSpec | None, trained: Reading, notes: Notes) -> tuple[str, ...]:
    """`typed` is the spec, if the caller named its text columns. Otherwise they are those of training."""
    if typed is not None:
        names = columns.find_text(table, typed.text)
    elif has_columns(table, trained.text, trained) and not _text_has_moved(table, trained):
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


def has_columns(table: Table, names: tuple[str, ...], trained: Reading) -> bool:
    """Whether these columns of the training data are in the table. A number must mean the same in both."""
    if not names or not set(names) <= set(table.columns):
        return False
    lacks_label = trained.label == str(trained.width) and len(table.columns) == trained.width - 1
    return table.headed or lacks_label or trained.width in (0, len(table.columns))


def check_first_line(table: Table, notes: Notes) -> None:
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
        return encodings.detect(path, None, Notes()).lower().startswith(("utf", "ascii"))
    return False


def _suits(path: Path, spec: DataSpec, trained: Reading) -> bool:
    """Whether these options give the training's text columns, and leave no header among the rows."""
    try:
        table = first_rows(path, spec)
    except DataError:
        return False
    if not len(table) or not has_columns(table, trained.text, trained):
        return False
    if not table.headed and len(table.columns) == 1:
        return False  # Any file gives that under a separator that it lacks.
    return fold(table.columns[trained.text[0]][0].as_py()) not in set().union(*TEXT_COLUMNS)
