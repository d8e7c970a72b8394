"""`--set key=value`: edits to a study made on the command line."""

from pathlib import Path
from typing import Any

from models.settings.declaration import PRETRAINED
from search.errors import StudyError
from search.study.document import Document, Keys, is_data, nearest, read_value
from search.study.spec import StudySpec

_ROLES = ("fixed", "compare", "tune")
_DATA_PATHS = ("path", "file", "train", "validation", "test")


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
    value = text if is_template else _from_here(read_value(text, keys, source), keys, base)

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
    names_a_path = keys[-1] in _DATA_PATHS if is_data(keys) else keys[-1] in PRETRAINED
    if names_a_path and isinstance(value, str) and Path(value).exists() and not (base / value).exists():
        return str(Path(value).resolve())
    return value
