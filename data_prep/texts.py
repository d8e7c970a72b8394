"""Texts to predict on, from a file with or without labels."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from data_prep import arrays, columns, formats, new_files, pairs
from data_prep.formats.batch import LIST_JOINER, Table
from data_prep.notes import Notes
from data_prep.reading import Reading


class TextRows(NamedTuple):
    texts: list[str]
    carried: dict[str, list[str]]
    """The same rows' cells in other columns, by the names that were asked for."""


def read_new_texts(
    path: Path, trained: Reading, notes: Notes, carry: Sequence[str] = (), **options: Any
) -> Iterator[TextRows]:
    """Batches of texts in the file's order, empty ones too, for a model whose data was read as `trained`."""
    options = new_files.with_pair_as_text(options, trained)
    spec = new_files.spec_for(path, trained, options, notes)
    tables = (Table(path.name, batch) for batch in formats.read_file(path, spec, notes))
    first = next(tables, None)
    if first is None:
        notes.add(f"{path.name} holds no rows.")
        return
    if options.get("header") is None:
        new_files.check_first_line(first, notes)
    names = new_files.text_columns(first, spec if options.get("text") else None, trained, notes)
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
        yield TextRows(list(map(pairs.joined, *sides)) if trained.is_paired else sides[0], cells)
