"""What is wrong with the input: the errors that this package raises, and the findings of its checks."""

import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches


class ClusterError(ValueError):
    """A launch file, cluster or storage location cannot be used. The message names the cause."""


class StorageError(ClusterError, OSError):
    """A folder or bucket cannot be read or written."""


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    """These would stop a study, or expose the cluster."""
    warnings: list[str] = field(default_factory=list)

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(self.problems + other.problems, self.warnings + other.warnings)


def unknown_key(where: str, key: str, known: Iterable[str]) -> str:
    return f"{where}: unknown key {key!r}{_guess(key, known)}"


def unknown_name(where: str, name: str, known: Collection[str], sdk: str) -> list[str]:
    """A warning at most, since the name may be newer than the SDK."""
    return (
        []
        if name in known
        else [f"{where}: {sdk} does not know {name!r}, which may be new{_guess(name, known)}"]
    )


def _guess(typed: str, known: Iterable[str]) -> str:
    # Swapped letters come first: us-esat-1 is as near to us-west-1 as to us-east-1.
    nearest = get_close_matches(str(typed), list(known))
    nearest.sort(key=lambda name: sorted(name) != sorted(str(typed)))
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def refuse_windows(what: str) -> None:
    """Trials need POSIX signals, and Ray's launcher needs a POSIX shell and rsync."""
    if sys.platform == "win32":
        raise ClusterError(f"{what} needs Linux or macOS. On Windows, install and run episweep inside WSL 2")
