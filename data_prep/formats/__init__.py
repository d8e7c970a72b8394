"""Reads one file of any format into batches of text cells. The content decides the format."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from data_prep import limits
from data_prep.errors import DataError
from data_prep.formats import columnar, exports, records, separated, streams, workbook
from data_prep.formats.cells import Batch
from data_prep.notes import Notes
from data_prep.spec import DataSpec

# A text can open with a bracket too, as "[NAME] said" does.
_JSON = re.compile(
    r'\s*((```|//).*\s+)?(\{\s*("[^\n]*"\s*:|\}\s*$)|\[\s*(\{\s*["}]|\[\s*["\d\[]|"|\]\s*$|\[{8}))'
)
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, SyntaxError)
"""What reading a missing, damaged or cut file can raise."""
_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".feather", ".xlsx"}


def is_named_as_table(path: Path) -> bool:
    return bool(_TABLES & {suffix.lower() for suffix in path.suffixes[-2:]})


def read_file(path: Path, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    with _naming(path):
        for batch in _read(path, spec, notes):
            for name, column in batch.items():
                if column.nbytes > limits.CELL_CHARACTERS:
                    longest = pc.max(pc.utf8_length(column)).as_py()
                    limits.check(longest, limits.CELL_CHARACTERS, f"characters in a cell of column {name!r}")
            yield batch


def read_lines(path: Path, encoding: str | None, notes: Notes) -> list[str]:
    """The lines of a plain text file, less the blank ones at its end."""
    with _naming(path):
        lines = [line for _, line in streams.lines(path, streams.find_encoding(path, encoding, notes))]
    while lines and not lines[-1].strip():
        lines.pop()
    return lines


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Whatever goes wrong in reading gets the file's name."""
    try:
        yield
    except DataError as error:
        raise DataError(f"cannot read {path}: {error}") from None
    except UnicodeEncodeError as error:
        context = ascii(error.object[max(error.start - 30, 0) : error.end])
        raise DataError(f"cannot read {path}: the text {context} holds half of a character") from None
    except DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise DataError(f"cannot read {path}: {cause}") from None


def _read(path: Path, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    limits.check(path.stat().st_size, limits.FILE_BYTES, "bytes")
    with streams.open_bytes(path) as stream:
        head = stream.read(64)
    if head.startswith((b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff")):
        return exports.of_arrow(columnar.read(path, head), path.name, spec, notes)
    if head.startswith(b"PK\x03\x04"):
        return exports.of_table(workbook.read(path, spec, notes), path.name, spec, notes)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError("it is an old or password-protected Excel file; save it as xlsx or CSV")
    if head.startswith(b"version https://git-lfs"):
        raise DataError("it is a Git LFS pointer, not the data; run `git lfs pull`")
    encoding = streams.find_encoding(path, spec.encoding, notes)
    with TextIOWrapper(streams.open_bytes(path), encoding) as text:
        opening = text.read(65_536).removeprefix("\ufeff").split("\n", spec.skip or 0)[-1]
    if spec.separator is None and _JSON.match(opening):
        return records.read(path, encoding, spec, notes)
    table = separated.read(streams.lines(path, encoding), path, spec, notes)
    return exports.of_table(table, path.name, spec, notes)
