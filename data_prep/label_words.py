"""Which classes have no words for a model to read, but only ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from data_prep.labels import key
from data_prep.spec import DataSpec

_NUMBERED = re.compile(r"(\D+)\d+")


def ids_among(classes: Sequence[str], spec: DataSpec) -> tuple[str, ...]:
    """Labels such as `0`, `2.5`, `B` or `LABEL_1`, unless `words` says what they mean, be it themselves.

    A few among real names, as `C` is among languages, are names too.
    """
    stems = {name: found[1] for name in classes if (found := _NUMBERED.fullmatch(name))}
    uses = Counter(stems.values())
    stated = {key(name, spec) for name in spec.words}
    bare = [name for name in classes if key(name, spec) not in stated]
    ids = tuple(name for name in bare if not _says_something(name) or uses[stems.get(name, "")] > 1)
    return ids if 2 * len(ids) >= len(bare) else ()


def _says_something(name: str) -> bool:
    """One Latin letter does not. One Chinese character or emoji does."""
    letters = "".join(each for each in name if each.isalpha() or unicodedata.category(each) == "So")
    return len(letters.encode()) > 1
