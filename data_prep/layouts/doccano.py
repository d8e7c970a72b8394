"""doccano's CSV export, which joins a text's labels with `#`. Its JSON is a plain table."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from data_prep.notes import Notes
from data_prep.spec import HASH, DataSpec


def recognises(first: Mapping[str, Any]) -> bool:
    return {"id", "text", "comments"} <= first.keys() and isinstance(first.get("label"), str)


def rows(
    records: Iterable[dict[str, Any]], name: str, spec: DataSpec, notes: Notes
) -> Iterator[dict[str, Any]]:
    examples = list(records)
    labels = [re.split(HASH, str(example.get("label") or "")) for example in examples]
    # Where no label stands without one, the mark is part of the names, as in FOOD#QUALITY.
    is_joined = len({len(own) > 1 for own in labels if any(own)}) > 1
    if not is_joined or spec.label_separator or spec.several_labels == "keep":
        return iter(examples)
    notes.add(f"{name} is read as a doccano export, in which `#` joins a text's labels.")
    return (example | {"label": own} for example, own in zip(examples, labels, strict=True))
