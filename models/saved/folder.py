"""Writes and reads the folder of a trained model. Imports without torch."""

import json
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from models.encoders import files
from models.encoders.description import describe
from models.errors import ModelError
from models.methods.declared import METHODS
from models.methods.source import Source
from models.saved.card import model_card
from models.settings.config import Config
from models.types import Labels

FORMAT = 1

DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
ENCODER = "encoder"
METHOD = "method"
CARD = "README.md"


@dataclass(frozen=True)
class Saved:
    config: Config
    labels: Labels
    about: Mapping[str, Any]


def save_model(
    folder: Path, config: Config, labels: Labels, weights: bytes, about: Mapping[str, Any]
) -> None:
    """Writes a folder that needs nothing else. It appears whole or not at all, and replaces nothing."""
    folder = Path(folder).absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ModelError(f"{folder} already exists and is not an empty folder; remove it or name another")
    unfinished = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}")
    try:
        unfinished.mkdir(parents=True)
        _write(unfinished, config, labels, weights, about)
        unfinished.replace(folder)
    except OSError as error:
        raise ModelError(f"cannot write the model to {folder}: {error}") from error
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _write(folder: Path, config: Config, labels: Labels, weights: bytes, about: Mapping[str, Any]) -> None:
    origin, source = config.encoder.locate(), config.source
    for path in files.encoder_files(origin):
        if path.suffix != ".py" or config.encoder.remote_code:
            shutil.copyfile(path, _made_ready(folder / ENCODER / path.relative_to(origin)))
    for name, text in source.files if source else ():
        _made_ready(folder / METHOD / name).write_text(text, encoding="utf-8")
    description = {
        "format": FORMAT,
        "settings": dict(config.values),
        "encoder_revision": config.encoder.revision,
        "method": {"module": source.module, "class": source.attribute} if source else None,
        "labels": asdict(labels),
        "about": dict(about),
    }
    (folder / WEIGHTS).write_bytes(weights)
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2, default=str) + "\n", encoding="utf-8")
    (folder / CARD).write_text(model_card(config, labels, about), encoding="utf-8")


def _made_ready(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def read_saved(folder: Path, trust_code: bool) -> Saved:
    description = files.read_json(folder / DESCRIPTION)
    if not description:
        raise ModelError(f"{folder} is not a saved model: it has no {DESCRIPTION}")
    try:
        if description["format"] > FORMAT:
            raise ModelError(
                f"{folder} has format {description['format']}, "
                f"but this episweep reads up to {FORMAT}: upgrade it"
            )
        values, method, labels = description["settings"], description["method"], description["labels"]
        if not method and values["method"] not in METHODS:
            raise ModelError(f"{folder} holds the method {values['method']!r}, which this episweep lacks")
        config = Config(
            values, describe(f"./{ENCODER}", folder), _read_method(folder, method) if method else None
        )
        saved = Saved(
            config, Labels(**{key: _tuples(value) for key, value in labels.items()}), description["about"]
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{folder / DESCRIPTION} is damaged: {type(error).__name__}: {error}") from error
    if (method or config.encoder.remote_code) and not trust_code:
        raise ModelError(
            f"this model runs the Python code in {folder / (METHOD if method else ENCODER)}; "
            "read it, then pass --trust-code (in Python, trust_code=True)"
        )
    return saved


def _read_method(folder: Path, method: Mapping[str, str]) -> Source:
    root = folder / METHOD
    texts = ((p.relative_to(root).as_posix(), p.read_text(encoding="utf-8")) for p in root.rglob("*.py"))
    return Source(method["module"], method["class"], tuple(sorted(texts)))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
