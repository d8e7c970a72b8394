"""Texts to predict on, from a file with or without labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from data_prep import columns, formats
from data_prep.cleaning import standardise
from data_prep.formats.batch import Table
from data_prep.notes import Notes
from data_prep.spec import checked


def read_texts(
    path: str | Path, text: str | Sequence[str] | None = None, notes: Notes | None = None, **options: Any
) -> Iterator[list[str]]:
    """Batches of texts in the file's order, empty ones too. `options` are DataSpec's, such as `encoding`."""
    spec = checked({"file": path, "text": text, **options})
    names = None
    for batch in formats.read_file(Path(path), spec, Notes() if notes is None else notes):
        table = Table(Path(path).name, batch)
        names = names or columns.find_text(table, spec.text)
        # Records of JSON may lack a key for a whole batch.
        table = Table.gather(table.name, [batch, {name: next(iter(batch.values()))[:0] for name in names}])
        for texts in columns.joined_texts(table, names):
            yield [standardise(typed)[: spec.max_characters] for typed in texts]
