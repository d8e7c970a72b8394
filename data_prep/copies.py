"""Texts that are equal but for case, spacing and punctuation are copies of one another."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_prep import arrays, pairs

_UNSEEN = r"\s\p{Z}\p{Cf}\x{FE00}-\x{FE0F}"
"""Spaces, invisible joiners and direction marks, and what selects an emoji's style."""
_PUNCTUATION = r"\p{P}`"


def keys(texts: pa.LargeStringArray) -> NDArray[np.uint64]:
    """A hash of each text, which its copies share. Letters, accents, digits, symbols and emoji count."""
    starts = range(0, len(texts), arrays.BATCH_ROWS)
    return np.concatenate([_keys(texts.slice(start, arrays.BATCH_ROWS)) for start in starts])


def _keys(texts: pa.LargeStringArray) -> NDArray[np.uint64]:
    # Both cases in turn, since neither alone joins all of σ and ς, i and İ, ß and ẞ.
    folded = pc.utf8_upper(pc.utf8_normalize(pc.utf8_lower(texts), "NFKD"))
    # Plain spaces go first: they are many, and a pattern takes twice as long over them.
    folded = pc.replace_substring(pc.replace_substring(folded, "ẞ", "SS"), " ", "")
    bare = pc.replace_substring_regex(folded, f"[{_UNSEEN}{_PUNCTUATION}]+", "")
    found = arrays.hashes(bare)
    # Where a text is only punctuation, that is what it says: `:)` is no copy of `:(`.
    wordless = np.flatnonzero(np.isin(found, arrays.hashes(arrays.strings(["", pairs.JOINER]))))
    marks = pc.replace_substring_regex(arrays.take(folded, wordless), f"[{_UNSEEN}]+", "")
    found[wordless] = arrays.hashes(marks)
    return found


def least_of_copies(values: NDArray[np.uint64], own_keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each row, the least value among its copies. A row with none keeps its own."""
    distinct, text = np.unique(own_keys, return_inverse=True)
    least = np.full(len(distinct), np.iinfo(np.uint64).max)
    np.minimum.at(least, text, values)
    return least[text]
