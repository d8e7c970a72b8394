"""A study as plain values that remember their lines: from a file or from Python, and edited by `--set`."""

import inspect
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from cluster.writing import Destination
from data_prep import in_memory
from models.settings.declaration import PRETRAINED
from models.user_code.naming import name_of
from search.caching import ABOUT, entries_folder
from search.errors import StudyError
from search.study.spec import StudySpec

MAX_BYTES = 256_000
MAX_VALUES = 100_000
MAX_DEPTH = 30

Keys = tuple[str | int, ...]

_CORE = "tag:yaml.org,2002:"
_INTEGER = re.compile(r"[-+]?\d[\d_]{0,30}")

_SHIPPED = Path(__file__).parents[1] / "studies"

_ROLES = ("fixed", "compare", "tune")
_DATA_PATHS = ("path", "file", "train", "validation", "test")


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


def shipped_studies() -> dict[str, Path]:
    """Each study's file, by its name."""
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}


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


def _read_value(text: str, keys: Keys, source: str) -> Any:
    """One value, read as it would be under these keys of a study file."""
    return _Reader(source, numbered=False).read(text, keys)


def as_yaml(content: Mapping[str, Any]) -> str:
    """A study's file. Keys keep their order. No line is folded, and a repeated value is written twice."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style = False
    writer.representer.sort_base_mapping_type_on_output = False
    writer.representer.ignore_aliases = lambda _: True
    writer.width = 1 << 20
    writer.dump(content, text)
    return text.getvalue()


def _is_data(keys: Keys) -> bool:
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
    if _is_data(keys):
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


def as_in_a_file(study: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """A study from Python, with its objects turned into what a study file holds: paths and names."""

    def described(data: Any) -> Any:
        return {"file": data} if in_memory.is_frame(data) else data

    content = {key: described(value) if key == "data" else value for key, value in study.items()}
    if isinstance(content.get("datasets"), Mapping):
        content["datasets"] = {name: described(data) for name, data in content["datasets"].items()}
    return dict(_plain(content, base))


def _plain(value: Any, base: Path) -> Any:
    if in_memory.is_frame(value):
        return str(_cached(value))
    if isinstance(value, Mapping):
        return {key: _plain(item, base) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item, base) for item in value]
    if isinstance(value, Path):
        return str(value)
    if inspect.isclass(value) or inspect.isfunction(value):
        return name_of(value, base)
    if hasattr(value, "fit"):
        raise StudyError(
            f"the study holds an instance of {type(value).__name__}, but each trial makes its own: give a "
            "class with `fit(texts, labels)` and `predict_proba(texts)`, and put its settings under `fixed`"
        )
    return value.tolist() if hasattr(value, "tolist") else value


def _cached(frame: in_memory.Frame) -> Path:
    """A copy under the hash of its content, which `submit` sends and `export` reads again."""
    copy = in_memory.Copy.of(frame)
    entry = entries_folder() / copy.digest
    path = copy.save(entry, copy.kind, lambda file, rows: Destination(file, replace=True).write(rows))
    (entry / ABOUT).write_text(f"the rows of a {copy.kind}")
    return path


def apply_override(document: Document, override: str, base: Path) -> None:
    """Set a dotted key, or remove it when the value is null. A bare setting goes under `fixed`."""
    source = f"--set {override}"
    dotted, equals, text = override.partition("=")
    keys = tuple(dotted.strip().split("."))
    if not equals or not all(keys):
        raise StudyError(f"{source}: expected key=value, as in search.trials=20")
    if keys[0] not in StudySpec.model_fields:
        if len(keys) > 1:
            raise StudyError(f"{source}: unknown key {keys[0]!r}; {nearest(keys[0], StudySpec.model_fields)}")
        keys = ("fixed", *keys)
    # A template is text even when it opens with a brace, as most do.
    is_template = keys[-1] == "template" and "{text}" in text and text[0] not in "[\"'"
    value = text if is_template else _from_here(_read_value(text, keys, source), keys, base)

    parent: Any = document.content
    for length, key in enumerate(keys[:-1], 1):
        if parent.get(key) is None:
            parent[key] = {}
        parent = parent[key]
        if not isinstance(parent, dict):
            raise StudyError(f"{source}: {'.'.join(keys[:length])} is not a mapping")
    document.places = {at: place for at, place in document.places.items() if at[: len(keys)] != keys}
    document.places[keys] = source
    if value is None:
        parent.pop(keys[-1], None)
        return
    parent[keys[-1]] = value
    if len(keys) == 2 and keys[0] in _ROLES:
        _give_one_role(document.content, keys[1], keys[0])
        if keys[1] == "encoder":
            _take_encoder_from(document.content.get("variants"))


def _give_one_role(content: dict[str, Any], setting: str, role: str) -> None:
    others = [other for other in _ROLES if other != role] + ([] if role == "compare" else ["baseline"])
    for other in others:
        if isinstance(content.get(other), dict):
            content[other].pop(setting, None)


def _take_encoder_from(variants: Any) -> None:
    """A variant's own value wins. But the study of `init` has an encoder in each, and must take a new one."""
    own = list(variants.values()) if isinstance(variants, dict) else []
    if all(isinstance(each, dict) and ("encoder" in each or each.get("method") == "tfidf") for each in own):
        for each in own:
            each.pop("encoder", None)


def _from_here(value: Any, keys: Keys, base: Path) -> Any:
    """A path typed in a shell is usually meant from the shell's folder, not from the study's."""
    names_a_path = keys[-1] in _DATA_PATHS if _is_data(keys) else keys[-1] in PRETRAINED
    if names_a_path and isinstance(value, str) and Path(value).exists() and not (base / value).exists():
        return str(Path(value).resolve())
    return value
