"""Between Python, NumPy and Arrow by way of buffers.

`pa.array` and `Array.to_numpy` import pandas, which takes longer than loading most data sets.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

BATCH_ROWS = 16_384
EMPTY_HASH = np.uint64(xxh3_64_intdigest(b""))


def strings(values: Sequence[str]) -> pa.LargeStringArray:
    encoded = [value.encode() for value in values]
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def take(values: pa.Array, positions: NDArray[np.integer]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(positions, np.int64))
    return values.take(pa.Array.from_buffers(pa.int64(), len(positions), [None, buffer]))


def repeat(value: str, times: int) -> pa.LargeStringArray:
    return take(strings([value]), np.zeros(times, np.int64))


def join(parts: Sequence[pa.LargeStringArray]) -> pa.LargeStringArray:
    return parts[0] if len(parts) == 1 else pa.concat_arrays([strings([]), *parts])


def encode(values: pa.LargeStringArray) -> tuple[pa.LargeStringArray, NDArray[np.int64]]:
    """The distinct values, and each row's position among them."""
    encoded = values.dictionary_encode()
    if not len(values):
        return encoded.dictionary, np.zeros(0, np.int64)
    return encoded.dictionary, np.from_dlpack(encoded.indices).astype(np.int64)


def hashes(values: pa.LargeStringArray, seed: int = 0, lower: bool = False) -> NDArray[np.uint64]:
    """A 64-bit hash of each value, or of its lower case."""
    result = np.empty(len(values), np.uint64)
    for start in range(0, len(values), BATCH_ROWS):
        piece = values.slice(start, BATCH_ROWS)
        raw = (pc.utf8_lower(piece) if lower else piece).view(pa.large_binary()).to_pylist()
        result[start : start + BATCH_ROWS] = [xxh3_64_intdigest(value, seed) for value in raw]
    return result
