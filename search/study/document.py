"""Study files as plain values that remember their lines."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from search.errors import StudyError

MAX_BYTES = 256_000
MAX_VALUES = 100_000
MAX_DEPTH = 30

Keys = tuple[str | int, ...]

_CORE = "tag:yaml.org,2002:"
_INTEGER = re.compile(r"[-+]?\d[\d_]{0,30}")


@dataclass
class Document:
    """A study's content, and where each key stood."""

    source: str
    content: dict[str, Any] = field(default_factory=dict)
    places: dict[Keys, str] = field(default_factory=dict)

    def error(self, keys: Keys, message: str) -> StudyError:
        """An error that names the file, the line and the key."""
        known = (keys[:length] for length in range(len(keys), 0, -1) if keys[:length] in self.places)
        place = self.places.get(next(known, ()), self.source)
        path = ".".join(str(key) for key in keys if isinstance(key, str))
        return StudyError(f"{place}: {path}: {message}" if path else f"{place}: {message}")


def nearest(word: str, valid: Iterable[str]) -> str:
    """A hint at what a misspelt word was meant to be."""
    valid = list(valid)
    close = get_close_matches(word, valid, n=1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(valid)}"


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise StudyError(f"cannot read the study {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise StudyError(f"{path} is larger than a study file may be ({MAX_BYTES:,} bytes)")
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise StudyError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from error
    reader = _Reader(str(path), numbered=True)
    value = reader.read(text, ())
    if not isinstance(value, dict):
        raise StudyError(f"{path}: a study is a mapping of keys, with at least `data`")
    return Document(str(path), value, reader.places)


def read_value(text: str, keys: Keys, source: str) -> Any:
    """One value, read as it would be under these keys of a study file."""
    return _Reader(source, numbered=False).read(text, keys)


def is_data(keys: Keys) -> bool:
    """Whether the keys lead into a description of data, where labels such as `1.10` stay as typed."""
    return keys[:1] == ("data",) or (keys[:1] == ("datasets",) and keys[2:3] != ("fixed",))


class _Reader:
    """Builds values from YAML's nodes, counting them, so that aliases cannot expand without bound."""

    def __init__(self, source: str, numbered: bool) -> None:
        self._source = source
        self._numbered = numbered
        self._count = 0
        self.places: dict[Keys, str] = {}

    def read(self, text: str, keys: Keys) -> Any:
        try:
            # Counted on the stream of events first, since composing nested brackets takes quadratic time.
            depth = 0
            for event in YAML(typ="safe", pure=True).parse(text):
                kind = type(event).__name__
                depth += kind.endswith("StartEvent") - kind.endswith("EndEvent")
                if depth > MAX_DEPTH:
                    raise StudyError(f"{self._source} is nested more than {MAX_DEPTH} deep")
            node = YAML(typ="safe", pure=True).compose(text)
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            place = self._place(mark.line) if mark else self._source
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            raise StudyError(
                f"{place}: not valid YAML: {problem} (text that starts with {{ or holds ': ' needs quotes)"
            ) from error
        return None if node is None else self._value(node, keys, 0)

    def _place(self, line: int) -> str:
        return f"{self._source}, line {line + 1}" if self._numbered else self._source

    def _value(self, node: Node, keys: Keys, depth: int) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            raise StudyError(
                f"{self._source} expands to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels"
            )
        if not str(node.tag).startswith(_CORE) or "python" in str(node.tag):
            raise StudyError(f"{self._place(node.start_mark.line)}: YAML tags are not read: {node.tag}")
        if isinstance(node, SequenceNode):
            return [self._value(item, (*keys, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, keys, depth)
        return _scalar(node, keys)

    def _mapping(self, node: MappingNode, keys: Keys, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            place = self._place(key.start_mark.line)
            if not isinstance(key, ScalarNode):
                raise StudyError(f"{place}: a key must be plain text")
            if key.tag == f"{_CORE}merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        raise StudyError(f"{place}: `<<` takes a mapping")
                    merged = self._value(source, keys, depth + 1) | merged
            elif key.value in own:
                first = self.places[*keys, key.value].removeprefix(f"{self._source}, ")
                raise StudyError(f"{place}: the key {key.value!r} is repeated; it first stands at {first}")
            else:
                self.places[*keys, key.value] = place
                own[key.value] = self._value(value, (*keys, key.value), depth + 1)
        return merged | own


def _scalar(node: Node, keys: Keys) -> Any:
    text: str = node.value
    kind = str(node.tag).removeprefix(_CORE)
    if is_data(keys):
        # In a list, `null` is a label like any other.
        return None if kind == "null" and not (keys and isinstance(keys[-1], int)) else text
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind in ("int", "float"):
        try:
            return int(text) if _INTEGER.fullmatch(text) else float(text)
        except ValueError:
            return text
    return text
