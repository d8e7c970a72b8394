"""Numbers and names as tables and sentences spell them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import floor, isnan, log10
from typing import Any

import numpy as np

from models.metrics.declared import is_own, metric_of
from models.settings.declaration import MAY_BE_PATHS
from search.comparison.values import NOT_READ, check_known, show
from search.deciding.difference import Difference
from search.errors import StudyError

_NAMED_BY_VALUE = {"dataset", "test", "study", "variant", *MAY_BE_PATHS, "init", "acquire"}
_UNITS = {"shots": "shot", "acquire_labels": "acquired label"}


class Names:
    """What a table calls its axes, their values and its metrics. `given` are the user's own names."""

    def __init__(self, axes: Mapping[str, Sequence[Any]], given: Mapping[str, str]) -> None:
        self.given = given
        self._axes = axes
        self._short = {axis: short_names(axis, values) for axis, values in axes.items()}

    def check(self, metrics: Iterable[str]) -> None:
        places = [(axis, value) for axis, values in self._axes.items() for value in values]
        known = {key for place in places for key in self._keys(*place)}
        listed = dict.fromkeys([*(show(value) for _, value in places), *self._axes, *metrics])
        for key, name in self.given.items():
            if key not in known:
                check_known("value, axis or metric to name", key, listed)
            if not name:
                raise StudyError(f"the name for {key} is empty")
        for axis, values in self._axes.items():
            for name in filter(None, (self._own(axis, value) for value in values)):
                if [self.value(axis, value) for value in values].count(name) > 1:
                    raise StudyError(f"two values of {axis} would both be named {name!r}")

    def axis(self, axis: str, in_words: bool = False) -> str:
        return self.given.get(axis) or (axis.replace("_", " ") if in_words else axis)

    def value(self, axis: str, value: Any) -> str:
        """Under its axis's heading."""
        return self._own(axis, value) or show(value)

    def brief(self, axis: str, value: Any, in_words: bool = False) -> str:
        """In a cell's short name, as in `tara eye −orth`. Empty when it goes without saying."""
        if value is None:
            return ""
        if own := self._own(axis, value):
            return own
        if axis == "without":
            return " ".join(f"−{term}" for term in value)
        if axis in _UNITS:
            return "all rows" if value == "all" else f"{value} {_UNITS[axis]}{'s' * (value != 1)}"
        text = self._keys(axis, value)[-1]
        if axis in _NAMED_BY_VALUE and text != "none" and not re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", text):
            return text
        return f"{self.axis(axis, in_words)}{' ' if in_words else '='}{text}"

    def metric(self, metric: str) -> str:
        title = metric_of(metric).title
        return self.given.get(metric) or self.given.get(title, title)

    def in_sentence(self, metric: str) -> str:
        title = self.metric(metric)
        return in_sentence(metric) if title == metric_of(metric).title else title

    def _own(self, axis: str, value: Any) -> str | None:
        return next(filter(None, map(self.given.get, self._keys(axis, value))), None)

    def _keys(self, axis: str, value: Any) -> list[str]:
        text = show(value)
        return [f"{axis}:{text}", text, self._short.get(axis, {}).get(text, text)]


def short_names(axis: str, values: Sequence[Any]) -> dict[str, str]:
    """`SupCon` for `./head.py:SupCon`, and `roberta-base` for its hub name, unless two would be alike."""
    if axis not in MAY_BE_PATHS:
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

    def size(self, value: float) -> str:
        """A margin as it was stated: with no padding, and no exponent."""
        return np.format_float_positional(value * self.scale, precision=6, fractional=False, trim="-")


def decimals(size: float, finest: float = 0) -> int:
    """Enough for three or four significant figures in a score of this size, and to see a `finest` step."""
    if 0 < size < 0.01:
        digits = 2 - floor(log10(size))
    else:
        digits = next((n for least, n in ((1000, 0), (100, 1), (10, 2), (0.1, 3)) if size >= least), 4)
    return min(max(digits, -floor(log10(finest)) if finest else 0), digits + 4, 12)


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
    is_name = title[:2].isupper() or title.startswith(("Brier", "Pearson", "Spearman")) or is_own(metric)
    return title if is_name else title[0].lower() + title[1:]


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
