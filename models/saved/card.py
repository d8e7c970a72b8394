"""The README of a saved model."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from models.settings.config import Config
from models.types import Labels


def model_card(config: Config, labels: Labels, about: Mapping[str, Any]) -> str:
    """`about` may hold anything. `scores` (perhaps by split) and `scored` (false for a refit) are known."""
    lines = [
        "# A text classifier trained with episweep",
        "",
        f"The method {_code(config.values['method'])} on the encoder {_code(config.encoder.name)}, "
        f"revision {_code(config.encoder.revision)}. The encoder's licence applies to its copy here.",
        "",
        "    episweep predict THIS_FOLDER texts.csv",
        "",
        f"Classes: {', '.join(map(_code, labels.names))}.",
        *_table("Origin", ((key, value) for key, value in about.items() if key not in ("scores", "scored"))),
    ]
    if about.get("scored", True) and about.get("scores"):
        lines += _table("Scores", _flat(about["scores"]))
        lines += ["", "These are one seed's scores, on the study's own rows. Other texts may score lower."]
    else:
        reason = "" if about.get("scored", True) else ": it was refitted on all rows, and none was held out"
        lines += ["", "## Scores", "", f"This model is unscored{reason}."]
    return "\n".join([*lines, *_table("Settings", config.values.items()), ""])


def _flat(scores: Mapping[str, Any], split: str = "") -> Iterator[tuple[str, float]]:
    for name, score in scores.items():
        yield from (
            _flat(score, f"{name} ") if isinstance(score, Mapping) else [(split + name, round(score, 4))]
        )


def _table(title: str, rows: Iterable[tuple[str, Any]]) -> list[str]:
    cells = [" | ".join(_code(cell).replace("|", "\\|") for cell in row) for row in rows]
    return (
        ["", f"## {title}", "", "| name | value |", "| --- | --- |", *(f"| {c} |" for c in cells)]
        if cells
        else []
    )


def _code(value: Any) -> str:
    """A code span, in which no text can become markup."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = " ".join(text.split()) or '""'
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text}`" if len(fence) == 1 else f"{fence} {text} {fence}"
