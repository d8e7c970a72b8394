"""Writes and reads the folder of a trained model. Imports without torch."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy

from models.encoders import files
from models.encoders.copying import copy_encoder
from models.encoders.description import describe
from models.errors import ModelError
from models.saved.card import UNTUNED_CARD, is_fine_tuned, model_card
from models.saved.checking import check_inside, check_settings, checked_labels
from models.settings.common import METHOD as METHOD_SETTING
from models.settings.config import Config
from models.settings.declaration import PRETRAINED
from models.settings.in_context import completed
from models.settings.methods import IN_CONTEXT, METHODS
from models.settings.paths import NamedPath
from models.settings.whole import FILES, AnyConfig, WholeConfig, pretrained_in
from models.types import Labels
from models.user_code.source import Source

FORMAT = 3
"""Format 1 did not say how texts were read, and kept every encoder under ENCODER. Up to format 2, a
fine-tuned encoder's tensors had the names that `migration.py` reads."""

DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
ENCODER = "encoder"
UNTUNED_ENCODER = "untuned_encoder"
"""In its place if the encoder was fine-tuned, so that nobody loads the copy as the trained one."""
METHOD = "method"
WHOLE_MODEL = "model"
"""What a whole model's own `save` wrote."""
NAMED = "named"
"""A copy of each file or folder that the settings of a user's head name, under its hash."""
CARD = "README.md"
CONVERSION = "export.json"
"""Stands in place of DESCRIPTION in a folder that is for another library."""
PARTS = (DESCRIPTION, WEIGHTS, *PRETRAINED, UNTUNED_ENCODER, METHOD, WHOLE_MODEL, NAMED, CARD)


@dataclass(frozen=True)
class Saved:
    config: AnyConfig
    labels: Labels
    about: Mapping[str, Any]


def save_model(
    folder: Path, config: AnyConfig, labels: Labels, weights: bytes, about: Mapping[str, Any]
) -> None:
    """Makes a new folder that needs nothing else. Its description comes last, so a part is no model."""
    folder.mkdir(parents=True)
    if isinstance(config, Config):
        encoder = folder / (UNTUNED_ENCODER if is_fine_tuned(config) else ENCODER)
        copy_encoder(config.encoder, encoder)
        if is_fine_tuned(config):
            (encoder / CARD).write_text(UNTUNED_CARD, encoding="utf-8")
        for named in _copied(config):
            (folder / NAMED / named.revision).mkdir(parents=True, exist_ok=True)
            for file in named.members():
                name = file.relative_to(named.folder).as_posix()
                shutil.copyfile(file, _made_ready(folder / NAMED / named.revision, name, named.name))
    else:
        weights = _without_files(weights, folder / WHOLE_MODEL)
        for setting, pretrained in () if config.source else config.pretrained.items():
            copy_encoder(pretrained, folder / setting)
    for name, text in config.source.files if config.source else ():
        _made_ready(folder / METHOD, name, "the method").write_text(text, encoding="utf-8")
    (folder / WEIGHTS).write_bytes(weights)
    write_description(folder, config, labels, about)


def _copied(config: AnyConfig) -> list[NamedPath]:
    """A head is built again from its settings. A whole model's `save` keeps what it needs."""
    paths = config.paths if isinstance(config, Config) else ()
    return [named for named in paths if named.revision and not named.may_be_a_word]


def _without_files(weights: bytes, folder: Path) -> bytes:
    """Writes the files among a whole model's weights into the folder, and gives the rest."""
    arrays = safetensors.numpy.load(weights)
    folder.mkdir()
    for name in [name for name in arrays if name.startswith(FILES)]:
        arrays.pop(name).tofile(_made_ready(folder, name.removeprefix(FILES), "the model"))
    return safetensors.numpy.save(arrays)


def write_description(folder: Path, config: AnyConfig, labels: Labels, about: Mapping[str, Any]) -> None:
    """`model.json` and the model card."""
    source = config.source
    description = {
        "format": FORMAT,
        "settings": dict(config.values),
        "encoder_revision": config.encoder.revision if isinstance(config, Config) else None,
        "method": {"module": source.module, "class": source.attribute} if source else None,
        "named": {own.name: {"revision": own.revision, "file": own.file} for own in _copied(config)},
        "labels": asdict(labels),
        "about": dict(about),
    }
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2, default=str) + "\n", encoding="utf-8")
    (folder / CARD).write_text(model_card(config, labels, about), encoding="utf-8")


def _made_ready(folder: Path, name: str, what: str) -> Path:
    check_inside(name, what)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def read_description(folder: Path) -> dict[str, Any]:
    """The content of `model.json`, whose parts are there but not yet checked."""
    description = files.read_json(folder / DESCRIPTION)
    if not description and (conversion := files.read_json(folder / CONVERSION)):
        raise ModelError(
            f"{folder} was exported with --format {conversion.get('kind')}, for use without episweep: its "
            f"{CARD} has the lines that load it. For episweep's own commands, export again without --format"
        )
    if not description:
        raise ModelError(f"{folder} is not a saved model: it has no {DESCRIPTION}")
    with _damage(folder):
        found = int(description["format"])
    if found > FORMAT:
        raise ModelError(f"{folder} has format {found}, but this episweep reads up to {FORMAT}: upgrade it")
    with _damage(folder):
        for part in ("settings", "labels", "about"):
            if not isinstance(description[part], dict):
                raise ModelError(f"its {part!r} is not a mapping")
    return description


def read_saved(folder: Path, trust_code: bool) -> Saved:
    description = read_description(folder)
    values = description["settings"]
    with _damage(folder):
        name, labels = METHOD_SETTING.check(values["method"]), checked_labels(description["labels"])
        source = _read_method(folder, description["method"]) if description["method"] else None
        paths = tuple(_read_named(folder, *item) for item in dict(description.get("named", {})).items())
    if source is None and name not in METHODS:
        raise ModelError(f"{folder} holds the method {name!r}, which this episweep lacks")
    place = UNTUNED_ENCODER if (folder / UNTUNED_ENCODER).is_dir() else ENCODER
    is_whole = description.get("encoder_revision", "") is None
    encoder = None if is_whole else describe(f"./{place}", folder)
    has_copies = is_whole and not source
    copies = pretrained_in(values, lambda setting: describe(f"./{setting}", folder)) if has_copies else {}
    config = Config(values, encoder, source, paths) if encoder else WholeConfig(values, source, copies)
    if (source or any(own.remote_code for own in config.encoders)) and not trust_code:
        raise ModelError(
            f"this model runs the Python code in {folder / (METHOD if source else place)}; "
            "read it, then pass --trust-code (in Python, trust_code=True)"
        )
    method = config.method
    with _damage(folder):
        if method.whole != is_whole:
            raise ModelError("its method and its `encoder_revision` do not go together")
        check_settings(values, method, encoder)
        if isinstance(config, WholeConfig) and name == IN_CONTEXT:
            config = completed(config)
    return Saved(config, labels, description["about"])


@contextmanager
def _damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ModelError(f"{folder / DESCRIPTION} is damaged: it lacks {error}") from error
    except (ModelError, TypeError, ValueError) as error:
        raise ModelError(f"{folder / DESCRIPTION} is damaged: {error}") from error


def _read_named(folder: Path, name: str, kept: Mapping[str, str]) -> NamedPath:
    check_inside(f"{kept['revision']}/{kept['file']}".removesuffix("/"), "it")
    return NamedPath(name, kept["revision"], str(folder.absolute() / NAMED / kept["revision"]), kept["file"])


def _read_method(folder: Path, method: Mapping[str, str]) -> Source:
    root = folder / METHOD
    texts = ((p.relative_to(root).as_posix(), p.read_text(encoding="utf-8")) for p in root.rglob("*.py"))
    source = Source(str(method["module"]), str(method["class"]), tuple(sorted(texts)))
    # The user has read this folder, and not whichever installed module the name might import.
    stem = source.module.replace(".", "/")
    if not {f"{stem}.py", f"{stem}/__init__.py"} & {name for name, _ in source.files}:
        raise ModelError(f"it names the module {source.module!r}, which is not in {root}")
    return source
