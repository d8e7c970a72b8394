"""A record as the names and values that all trackers accept. Much of it is the user's own text."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

from search.hashing import digest
from search.terminal import printable
from search.tracking.record import TrialRecord

Value = bool | int | float | str
T = TypeVar("T")

_LONGEST_KEY = 200
_LONGEST_VALUE = 5000
_HASH = 8


def shortened(text: str, most: int) -> str:
    """At most this many bytes. Texts that differ still do."""
    content = printable(text).encode()
    if len(content) <= most:
        return content.decode()
    return f"{content[: most - _HASH - 1].decode(errors='ignore')}-{digest(text)[:_HASH]}"


def plain_name(text: str, most: int) -> str:
    """For a folder or a project. Texts that differ still do."""
    plain = re.sub(r"[^\w=,.+\[\] -]+", "_", text).strip(". ")
    return shortened(plain if plain == text else f"{plain}-{digest(text)[:_HASH]}", most)


def run_name(record: TrialRecord) -> str:
    """Such as `tune-3-seed-0-1a2b3c`. The end tells it from an earlier attempt, or an earlier study's."""
    stage = f"tune-{record.number}" if record.stage == "tune" else "final"
    repeat = f"-repeat-{record.repeat}" if record.repeat else ""
    return f"{stage}{repeat}-seed-{record.seed}-{record.key[-6:]}"


def place(record: TrialRecord) -> dict[str, Value]:
    """What a user groups and filters runs by."""
    names = ("study", "cell", "stage", "status", "number", "repeat", "seed", "trial_id", "data_fingerprint")
    return {name: value_of(getattr(record, name)) for name in names}


def parameters(record: TrialRecord) -> dict[str, Value]:
    own, settings = place(record), {**record.axes, **record.settings}
    named = {f"setting_{name}" if name in own else name: value_of(each) for name, each in settings.items()}
    return _with_plain_keys(own | named)


def steps(record: TrialRecord) -> dict[int, dict[str, float]]:
    """The scores at step 0, and then each epoch.

    Curves have names of their own, since a trial's scores may be those of its best epoch and not its last.
    """
    found = {0: _with_plain_keys(record.scores) | {"seconds": record.seconds}}
    for epoch in record.curves:
        values = _with_plain_keys(epoch)
        step = int(values.pop("epoch"))
        found[step] = {f"curve/{name}": value for name, value in values.items()}
    return found


def value_of(value: Any) -> Value:
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return shortened(
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), _LONGEST_VALUE
    )


def _with_plain_keys(values: Mapping[str, T]) -> dict[str, T]:
    plain = {name: re.sub(r"[\W_]*\W[\W_]*", "_", name) for name in values}
    uses = Counter(plain.values())
    return {
        shortened(key if key == name or uses[key] == 1 else f"{key}_{digest(name)[:_HASH]}", _LONGEST_KEY): (
            values[name]
        )
        for name, key in plain.items()
    }
