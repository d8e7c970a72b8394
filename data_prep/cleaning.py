"""The forms of a text: standardised always, cleaned on request, joined into a pair, and bare of its marks."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_prep import arrays

PAIR_JOINER = "\x1f"
"""A pair of texts travels as one, with this between them, which neither can hold."""

_MENTION = re.compile(r"(?<![\w@])@\w+|(?<![\w/])/?u/[\w-]+")
_UNSEEN = r"\s\p{Z}\p{Cf}\x{FE00}-\x{FE0F}"
"""Spaces, invisible joiners and direction marks, and what selects an emoji's style."""
_PUNCTUATION = r"\p{P}`"


class _LettersOnly(dict[int, str]):
    """A table for `str.translate` that fills itself as characters are met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        # An apostrophe or an invisible joiner stands inside a word, which must not fall in two.
        if character in "'’" or category == "Cf" or "VARIATION SELECTOR" in unicodedata.name(character, ""):
            self[code] = ""
        else:
            self[code] = character if category[0] == "L" or category in ("Mn", "Mc") else " "
        return self[code]


_LETTERS = _LettersOnly()


def clean(texts: Iterable[str]) -> list[str]:
    """Strips user mentions, punctuation, digits and symbols. Letters of every script stay, in their case."""
    bare = (_MENTION.sub(" ", text) if "@" in text or "u/" in text else text for text in texts)
    return [" ".join(text.translate(_LETTERS).split()) for text in bare]


def standardise(text: str) -> str:
    """Undoes what depends on how a file was saved: padding, line ends and decomposed accents."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text.strip())


def as_pair(text: str, other: str) -> str:
    return PAIR_JOINER.join(side.replace(PAIR_JOINER, " ") for side in (text, other))


def readable(text: str) -> str:
    return text.replace(PAIR_JOINER, " | ")


def copy_keys(texts: pa.LargeStringArray) -> NDArray[np.uint64]:
    """A hash of each text, which its copies share: those equal to it but for case, spacing and punctuation.

    Letters, accents, digits, symbols and emoji count.
    """
    starts = range(0, len(texts), arrays.BATCH_ROWS)
    return np.concatenate([_copy_keys(texts.slice(start, arrays.BATCH_ROWS)) for start in starts])


def _copy_keys(texts: pa.LargeStringArray) -> NDArray[np.uint64]:
    # Both cases in turn, since neither alone joins all of σ and ς, i and İ, ß and ẞ.
    folded = pc.utf8_upper(pc.utf8_normalize(pc.utf8_lower(texts), "NFKD"))
    # Plain spaces go first: they are many, and a pattern takes twice as long over them.
    folded = pc.replace_substring(pc.replace_substring(folded, "ẞ", "SS"), " ", "")
    bare = pc.replace_substring_regex(folded, f"[{_UNSEEN}{_PUNCTUATION}]+", "")
    found = arrays.hashes(bare)
    # Where a text is only punctuation, that is what it says: `:)` is no copy of `:(`.
    wordless = np.flatnonzero(np.isin(found, arrays.hashes(arrays.strings(["", PAIR_JOINER]))))
    marks = pc.replace_substring_regex(arrays.take(folded, wordless), f"[{_UNSEEN}]+", "")
    found[wordless] = arrays.hashes(marks)
    return found
