"""A file's bytes, unpacked if need be, and its lines."""

import bz2
import gzip
import io
import lzma
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from data_prep import limits

_BLOCK = 2**20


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
