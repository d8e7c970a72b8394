"""Numbers and names as tables and sentences spell them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import floor, isnan, log10
from typing import Any

from models.metrics.declared import is_own, metric_of
from search.comparison.values import NOT_READ, show
from search.deciding.difference import Difference

_NAMED_BY_VALUE = {"dataset", "test", "study", "variant", "method", "encoder", "init", "acquire"}
_UNITS = {"shots": "shots", "acquire_labels": "acquired labels"}


def brief(axis: str, value: Any) -> str:
    """A value in a cell's short name, as in `tara eye −orth`. Empty when it goes without saying."""
    if value is None:
        return ""
    if axis == "without":
        return " ".join(f"−{term}" for term in value)
    if axis in _UNITS:
        return "all rows" if value == "all" else f"{value} {_UNITS[axis]}"
    return show(value) if axis in _NAMED_BY_VALUE and value != "none" else f"{axis}={show(value)}"


def short_names(axis: str, values: Sequence[Any]) -> dict[str, str]:
    """`SupCon` for `./head.py:SupCon`, and `roberta-base` for its hub name, unless two would be alike."""
    if axis not in ("method", "encoder"):
        return {}
    short = {show(value): re.split("[/:]", show(value).rstrip("/"))[-1] for value in values}
    counts = Counter(short.values())
    return {name: own for name, own in short.items() if own and counts[own] == 1}


@dataclass(frozen=True)
class Numbers:
    """How a table spells the figures of one metric."""

    digits: int
    scale: float = 1

    def plain(self, value: float) -> str:
        return number(value * self.scale, self.digits)

    def signed(self, value: float) -> str:
        return number(value * self.scale, self.digits, signed=True)

    def spread(self, half: float) -> str:
        """Such as `±0.008`. It is never rounded down to zero, which would look certain."""
        least = 10**-self.digits
        return "" if isnan(half) else f"±{number(half and max(half * self.scale, least), self.digits)}"

    def between(self, ends: tuple[float, float]) -> str:
        """Such as `[-0.004, 0.031]`. An end that rounds to zero keeps its sign, as the verdict does."""
        low, high = (f"{end * self.scale:.{self.digits}f}" for end in ends)
        return "" if isnan(ends[0]) else f"[{low}, {high}]"

    def difference(self, found: Difference) -> str:
        return f"{self.signed(found.mean)} {self.between(found.ends)}".rstrip()


def decimals(values: Iterable[float]) -> int:
    """Enough for three or four significant figures in the largest value."""
    largest = max((abs(value) for value in values if not isnan(value)), default=1.0)
    if 0 < largest < 0.01:  # A function's scores can be of any size.
        return min(2 - floor(log10(largest)), 12)
    return next((digits for least, digits in ((100, 1), (10, 2), (0.1, 3)) if largest >= least), 4)


def number(value: float, digits: int, signed: bool = False) -> str:
    return NOT_READ if isnan(value) else f"{value:{'+' if signed else ''}z.{digits}f}"


def p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, 3)


def setting(value: Any) -> str:
    """A float has three significant figures, and an exponent only when it is very small or large."""
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else show(value)


def in_sentence(metric: str) -> str:
    """A metric's title, with no capital unless it is a name."""
    title = metric_of(metric).title
    return (
        title
        if title[:2].isupper() or title.startswith("Brier") or is_own(metric)
        else title[0].lower() + title[1:]
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def roughly(count: float) -> str:
    """With two significant figures."""
    return "over a million" if not count < 1e6 else f"about {float(f'{count:.2g}'):,.0f}"


def listed(items: Sequence[str], most: int = 6) -> str:
    """Such as `a, b and c`, or `a, b and 7 more`. Longer phrases are parted by semicolons."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    if any(", " in item or " at " in item or " on " in item for item in items):
        return "; ".join(items)
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
