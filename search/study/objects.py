"""A study from Python, with its objects turned into what a study file holds: paths and names."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cluster.writing import Destination
from data_prep import in_memory
from models.user_code.naming import name_of
from search.caching import ABOUT, entries_folder
from search.errors import StudyError


def as_in_a_file(study: Mapping[str, Any], base: Path) -> dict[str, Any]:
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
