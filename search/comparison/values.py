"""Axis values as text, and the filters that pick them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from search.errors import StudyError

NOT_READ = "–"

Spell = Callable[[Mapping[str, Any]], str]
"""Turns some values of axes into text, as `describe` does."""


def show(value: Any) -> str:
    """A value as tables print it, and as a filter names it."""
    if value is None:
        return NOT_READ
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return "+".join(map(show, value)) or "none"
    return str(value) or "none"


def describe(axes: Mapping[str, Any]) -> str:
    """Such as `method=tara, shots=5`, without the axes that are not read."""
    return ", ".join(f"{name}={show(value)}" for name, value in axes.items() if value is not None)


def check_known(kind: str, name: str, known: Iterable[str]) -> None:
    options = list(known)
    if name not in options:
        close = get_close_matches(name, options, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else "."
        raise StudyError(f"unknown {kind} {name!r}{hint} Choices: {', '.join(options) or 'none'}")


def parse_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """`AXIS=VALUE` options as a mapping. The values of a repeated axis add up."""
    parsed: dict[str, str] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.strip():
            raise StudyError(f"expected AXIS=VALUE, got {pair!r}")
        name = name.strip()
        if name in parsed:
            text = f"{parsed[name]},{pair if '=' in parsed[name] else text}"
        parsed[name] = text
    return parsed


def separated(axes: Mapping[str, Sequence[Any]], typed: Mapping[str, Any]) -> dict[str, str]:
    """One text may name several axes, as `describe` prints them. A value may look like that, and is kept."""
    between = rf",\s*(?=(?:{'|'.join(map(re.escape, axes))})=)"
    pairs: list[str] = []
    for name, value in typed.items():
        pair = f"{name}={show(value)}"
        pairs += [pair] if _named(axes.get(name, ()), show(value)) else re.split(between, pair)
    return parse_pairs(pairs)


def resolve(axes: Mapping[str, Sequence[Any]], name: str, typed: Any) -> list[Any]:
    """The values of an axis that `typed` names: one, or several between commas."""
    check_known("axis", name, axes)
    text = show(typed)
    # A value may itself hold commas, so the whole text is tried first.
    whole = _named(axes[name], text)
    if whole:
        return whole
    found = []
    for part in re.findall(r"\[[^\]]*\]|[^,\s][^,]*", text) or [text]:
        named = _named(axes[name], part.strip())
        if not named:
            check_known(f"value of {name}", part.strip(), map(show, axes[name]))
        found += named
    return found


def _named(values: Sequence[Any], text: str) -> list[Any]:
    exact = [value for value in values if show(value) == text]
    return exact or [value for value in values if _spelt_otherwise(value, text)]


def _spelt_otherwise(value: Any, text: str) -> bool:
    if (value, text) == ("None", "null"):
        return True
    if isinstance(value, list):
        if "," in text and not re.fullmatch(r"\[[^\]]*\]", text):
            return False
        return sorted(re.findall(r"[^\[\],+\s]+", text)) == sorted(map(show, value))
    try:
        return not isinstance(value, str | bool) and float(text) == value
    except ValueError:
        return False
