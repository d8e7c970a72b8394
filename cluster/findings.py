"""What a check found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    """These would stop a study, or expose the cluster."""
    warnings: list[str] = field(default_factory=list)


def unknown_key(where: str, key: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(str(key), list(known), n=1)
    return f"{where}: unknown key {key!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
