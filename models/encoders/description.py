"""What can be known of an encoder without loading it. Imports without torch."""

import os
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from models.encoders import files
from models.encoders.layouts import Architecture, language_head, read_architecture
from models.errors import ModelError
from models.pinning import pinned


@dataclass(frozen=True)
class Encoder:
    """One revision of a pretrained encoder."""

    name: str
    revision: str
    """A commit on the hub, or the hash of a local folder's content."""
    folder: str | None
    """Set for a local folder."""
    architecture: Architecture
    has_language_head: bool
    sentence_pooling: str | None
    """`mean` or `first`, for a sentence encoder."""
    remote_code: bool

    @property
    def hidden_size(self) -> int:
        return self.architecture.hidden_size

    @property
    def layers(self) -> int:
        return self.architecture.layers

    def flops(self, tokens: float, layers: int | None = None) -> float:
        """The work of one forward pass over this many tokens. Attention's own share is left out."""
        size, inner = self.hidden_size, self.architecture.inner_size
        return 2.0 * tokens * (self.layers if layers is None else layers) * size * (4 * size + 2 * inner)

    def at(self, folder: str | Path) -> "Encoder":
        """The same encoder, read from a copy of its files."""
        return replace(self, folder=str(Path(folder).absolute()))

    def locate(self, *, weights: bool = True) -> Path:
        """The folder of its files, downloaded if need be."""
        if self.folder is not None:
            if not Path(self.folder, "config.json").is_file():
                raise ModelError(f"the encoder's folder {self.folder} is not on this machine")
            return Path(self.folder)
        cached = files.cached_snapshot(self.name, self.revision)
        if cached and not self.remote_code and (not weights or files.has_all_weights(cached)):
            return cached
        return files.download(self.name, self.revision, weights=weights, code=self.remote_code)


def fetch(encoder: Encoder) -> None:
    """Downloads the encoder's weights, unless they are here."""
    encoder.locate()


@pinned
def describe(name: str, base: Path) -> Encoder:
    """The encoder that a folder, a hub name or `name@revision` stands for."""
    folder = base / Path(name).expanduser()
    if folder.is_dir():
        with os.scandir(folder) as entries:
            stamp = frozenset((entry.name, *_size_and_time(entry)) for entry in entries if entry.is_file())
        return _describe_folder(name, folder.absolute(), stamp)
    if name.startswith((".", "/", "~")) or name.partition("@")[0].count("/") > 1:
        raise ModelError(f"encoder {name!r}: there is no folder {folder}")
    found = _describe_hub(name)
    if isinstance(found, str):
        raise ModelError(found)
    return found


def _size_and_time(entry: os.DirEntry[str]) -> tuple[int, int]:
    status = entry.stat()
    return status.st_size, status.st_mtime_ns


@lru_cache(maxsize=64)
def _describe_folder(name: str, folder: Path, stamp: frozenset[object]) -> Encoder:
    """`stamp` changes with the files, so that an edited folder is read again."""
    tensors = [tensor for file in files.weight_files(folder) for tensor in files.tensor_names(file)]
    return _read(name, files.content_hash(folder), folder, tensors).at(folder.resolve())


@lru_cache(maxsize=64)
def _describe_hub(typed: str) -> Encoder | str:
    """The encoder, or why there is none: a refusal is cached too, so that the hub is asked once."""
    name, _, revision = typed.partition("@")
    try:
        folder = files.cached_snapshot(name, revision or None)
        if folder is None or not files.has_all_weights(folder):
            folder = files.download(name, revision or None, weights=False)
        if files.has_all_weights(folder):
            tensors = [tensor for file in files.weight_files(folder) for tensor in files.tensor_names(file)]
        else:
            tensors = files.remote_tensor_names(name, folder.name)
        return _read(name, folder.name, folder, tensors)
    except ModelError as error:
        return str(error)


def _read(name: str, revision: str, folder: Path, tensors: list[str]) -> Encoder:
    config = files.read_json(folder / "config.json")
    if not config:
        raise ModelError(f"encoder {name!r} has no config.json")
    if not tensors:
        raise ModelError(
            f"encoder {name!r} has no model.safetensors, and pickled weights are not read: "
            "load it with transformers, call save_pretrained(FOLDER), and name that folder"
        )
    if not files.has_tokenizer(folder):
        raise ModelError(f"encoder {name!r} has no tokenizer files")
    if config.get("is_encoder_decoder"):
        raise ModelError(f"{name!r} is an encoder-decoder model; name an encoder such as BERT or RoBERTa")
    try:
        architecture = read_architecture(config)
    except KeyError as error:
        raise ModelError(
            f"{name!r} is not a BERT-like text encoder: its config.json has no {error}"
        ) from None
    return Encoder(
        name=name,
        revision=revision,
        folder=None,
        architecture=architecture,
        has_language_head=language_head(set(tensors)) is not None,
        sentence_pooling=_sentence_pooling(folder),
        remote_code="auto_map" in config,
    )


def _sentence_pooling(folder: Path) -> str | None:
    if not (folder / "modules.json").is_file():
        return None
    pooling = files.read_json(folder / "1_Pooling" / "config.json")
    return (
        "first" if pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls" else "mean"
    )
