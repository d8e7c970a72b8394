"""What is done to a text: always a little, and more with `clean`."""

import re
import unicodedata
from collections.abc import Iterable

_MENTION = re.compile(r"(?<![\w@])@\w+|(?<![\w/])/?u/[\w-]+")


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
