"""A file's bytes, unpacked if need be, its encoding, and its lines."""

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, cast

from data_prep import limits
from data_prep.errors import DataError
from data_prep.notes import Notes

_BLOCK = 2**20
_SAMPLE_BYTES = 65_536
_SAMPLE_LINES = 2000
_LINES_BEFORE = 20


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:
        magic = stream.read(10)
    if magic.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.open(path))
    if magic.startswith(b"BZh") and magic.endswith(b"1AY&SY"):
        return bz2.open(path)
    if magic.startswith(b"\xfd7zXZ\x00"):
        return lzma.open(path)
    return path.open("rb")


def blocks(path: Path, limit: int) -> Iterator[bytes]:
    """The unpacked bytes, refused as soon as they pass `limit`."""
    total = 0
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            total += len(block)
            limits.check(total, limit, "bytes")
            yield block


def seekable(path: Path) -> Path | io.BytesIO:
    """The file itself, or its unpacked bytes, for formats that are read from the end."""
    with open_bytes(path) as stream:
        if isinstance(stream, io.BufferedReader):
            return path
    return io.BytesIO(b"".join(blocks(path, limits.DOCUMENT_BYTES)))


def lines(path: Path, encoding: str, longest: int | None = None) -> Iterator[tuple[int, str]]:
    """Each line's number and its text, without the line end or a byte-order mark."""
    longest = longest or limits.CELL_CHARACTERS
    number = 0
    with io.TextIOWrapper(open_bytes(path), encoding) as stream:
        while line := stream.readline(longest + 2):
            number += 1
            line = line.removesuffix("\n").removeprefix("\ufeff")
            if len(line) > longest:
                limits.check(len(line), longest, f"characters in line {number}")
            yield number, line


def find_encoding(path: Path, typed: str | None, notes: Notes) -> str:
    """The one that the user names, else UTF-8, else the one that chardet finds."""
    with open_bytes(path) as stream:
        sample = stream.read(_SAMPLE_BYTES)
    if typed == "utf-16" and 0 in sample:
        typed = None  # That name leaves the order of the bytes open.
    line = _first_bad_line(path, typed or "utf-8")
    if typed is not None:
        if line is not None:
            raise DataError(f"line {line} is not valid {typed}; set `encoding` to the one it was saved in")
        return typed
    # UTF-16 with no byte-order mark can be valid UTF-8 that is full of zero bytes.
    if line is None and sample.count(0) <= len(sample) / 20:
        return "utf-8"
    if line is not None and 0 not in sample:
        _check_not_mixed(path, line)
        # The first letter beyond ASCII may stand further down than chardet reads.
        sample = b"\n".join(islice(_lines_from(path, line - _LINES_BEFORE), _SAMPLE_LINES))
    import chardet

    encoding = chardet.detect(sample, prefer_superset=True, compat_names=False)["encoding"]
    if encoding is None:
        raise DataError("it is not text, Parquet, Arrow or xlsx; if it is text, set `encoding`")
    if (line := _first_bad_line(path, encoding)) is not None:
        raise DataError(f"line {line} is not valid {encoding}; mend that line, or set `encoding`")
    notes.add(f"{path.name} is not UTF-8, and was read as {encoding}; `encoding` overrides that.")
    return encoding


def _first_bad_line(path: Path, encoding: str) -> int | None:
    decoder = codecs.getincrementaldecoder(encoding)()
    line, unbroken = 1, 0
    try:
        for block in blocks(path, limits.FILE_BYTES):
            text = decoder.decode(block)
            line += text.count("\n")
            unbroken = 0 if "\n" in text else unbroken + len(block)
            limits.check(line - 1, limits.ROWS, "lines")
            limits.check(unbroken, limits.DOCUMENT_BYTES, "bytes in a line")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None


def _lines_from(path: Path, start: int) -> Iterator[bytes]:
    numbered = lines(path, "latin-1", limits.DOCUMENT_BYTES)
    return (text.encode("latin-1") for number, text in numbered if number >= start)


def _check_not_mixed(path: Path, bad_line: int) -> None:
    """One stray line would have all the others read as garbage."""
    sample = list(islice((line for line in _lines_from(path, 1) if not line.isascii()), _SAMPLE_LINES))
    if sum(line.decode("utf-8", "ignore").encode() == line for line in sample) > len(sample) / 5:
        raise DataError(f"it is partly UTF-8, but line {bad_line} is not; mend that line, or set `encoding`")
