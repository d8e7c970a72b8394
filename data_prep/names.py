"""How the names of columns, labels and splits are compared, and the usual ones."""

import math
import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

# In tiers: a column of an earlier tier wins over one of a later tier.
TEXT_COLUMNS = (
    {"text", "texts"},
    {"sentence", "review", "comment", "content", "body", "message", "tweet", "abstract", "document"}
    | {"utterance", "query", "question", "input", "review_text", "comment_text", "description"},
)
LABEL_COLUMNS = (
    {"label_text", "label_name"},
    {"label", "labels"},
    {"class", "category", "target", "sentiment", "intent", "topic", "emotion", "rating", "tag", "tags"},
)
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
"""A number whose comma may be a decimal mark, or stand before thousands."""
_NUMBER = re.compile(r"[-+−]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def tidy(name: str) -> str:
    """A name without padding, and with one spelling for each accented letter."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def fold(name: str) -> str:
    """What is left of a name when case and padding do not count."""
    return tidy(name).casefold()


def split_in(name: str) -> str | None:
    """The split in a name such as `dev.tsv`, `TestSet.csv` or `train-00000-of-00001.parquet`."""
    words = (re.sub("(data)?(set)?$", "", word) for word in re.split("[^a-z]+", name.lower()))
    found = {SPLITS[word] for word in words if word in SPLITS}
    return found.pop() if len(found) == 1 else None


def number_in(name: str) -> float | None:
    """None unless the whole of it is a finite number."""
    number = float(name.replace("−", "-")) if _NUMBER.fullmatch(name) else math.inf
    return number if math.isfinite(number) else None


def as_number(name: str, *, decimal_comma: bool) -> str:
    """`4` for `4.0`, `+4` and perhaps `4,0`. What is no number stays as it is."""
    number = number_in(name.replace(",", ".") if decimal_comma else name)
    return name if number is None else f"{number + 0:.15g}"


def in_order(names: Iterable[str]) -> list[str]:
    """Numbers by their size, and then the others without regard to case, with a2 before a10."""

    def key(name: str) -> tuple[float, str, str, str]:
        number, padded = number_in(name), re.sub(r"\d+", lambda digits: digits[0].zfill(20), fold(name))
        return math.inf if number is None else number, padded, fold(name), name

    return sorted(names, key=key)


def listed(names: Iterable[str], most: int = 8) -> str:
    """Names for a message, cut short where they are many or long."""
    names = list(names)
    shown = ", ".join(repr(name if len(name) <= 40 else name[:40] + "...") for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def choices(wrong: str, known: Iterable[str]) -> str:
    """The end of a message about a name that does not exist."""
    known = list(known)
    near = get_close_matches(fold(wrong), known, n=1)
    return (f"Did you mean {near[0]!r}? " if near else "") + f"Found: {listed(known, 12) or 'none'}."
