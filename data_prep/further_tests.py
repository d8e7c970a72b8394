"""The files under `tests`, read as the training data was and labelled with its classes."""

import re
from dataclasses import replace
from pathlib import Path

from data_prep import copies
from data_prep.corpus import Corpus
from data_prep.errors import DataError
from data_prep.labelled import read_labelled
from data_prep.notes import Notes
from data_prep.types import Split


def read_tests(corpus: Corpus, base: Path, notes: Notes) -> dict[str, Split]:
    tests = {}
    for name, typed in corpus.spec.tests.items():
        own = Notes()
        try:
            tests[name] = _read(dict(typed), corpus, base, own)
        except DataError as error:
            raise DataError(f"tests.{name}: {_in_study_words(str(error))}") from None
        for note in own:
            notes.add(f"Test set {name}: {_in_study_words(note)}")
    return tests


def _read(options: dict[str, object], corpus: Corpus, base: Path, notes: Notes) -> Split:
    path = base / Path(str(options.pop("file"))).expanduser()
    if not path.exists():
        raise DataError(f"there is no file or folder {path}")
    if "label_file" in options:
        options["label_file"] = base / Path(str(options["label_file"])).expanduser()
    only = options.pop("split", None)
    options["clean"] = corpus.spec.clean
    rows = read_labelled(path, corpus.reading, corpus.known, notes, str(only) if only else None, **options)
    return replace(rows, groups=copies.keys(rows.texts))


def _in_study_words(message: str) -> str:
    """The reader speaks of the flags of `evaluate`."""
    message = message.replace("--label-separator", "`label_separator`")
    return re.sub(r"--(text|label|split|header|rename|drop)\b( OLD=NEW)?", r"`\1`", message)
