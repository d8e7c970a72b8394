"""What can be known of an encoder without loading it. Imports without torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from models.encoders import files, hub
from models.encoders.layouts import Architecture, has_library_class, language_head, read_architecture
from models.encoders.sentence import Sentence, read_sentence
from models.errors import ModelError
from models.pinning import pinned

_SENTENCE_FILES = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")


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
    """For a sentence encoder, the plainest value of `pooling` that gives its vectors."""
    remote_code: bool
    """It runs Python code from its own files."""
    sentence: Sentence | None = None
    has_optional_code: bool = False
    """It brings code, but transformers has a class for it too."""
    global_attention: bool = False
    """The setting of that name."""
    transformer_revision: str | None = None
    """For a local folder: the hash of its content without a sentence encoder's later modules."""
    stamp: str | None = field(default=None, compare=False, repr=False)
    """For a local folder: it spares hashing the files again while nothing has touched them."""

    @property
    def hidden_size(self) -> int:
        return self.architecture.hidden_size

    @property
    def layers(self) -> int:
        return self.architecture.layers

    def size(self, pooling: str | None) -> int:
        """The length of the vectors that a head reads."""
        return self.sentence.size if self.sentence and pooling == "sentence" else self.hidden_size

    def identity(self, pooling: str | None) -> str:
        """Stands for the files that this pooling reads."""
        return self.revision if pooling == "sentence" else self.transformer_revision or self.revision

    def flops(self, tokens: float, layers: int | None = None) -> float:
        """The work of one forward pass over this many tokens. Attention's own share is left out."""
        size, inner = self.hidden_size, self.architecture.inner_size
        return 2.0 * tokens * (self.layers if layers is None else layers) * size * (4 * size + 2 * inner)

    def under(self, values: Mapping[str, Any]) -> "Encoder":
        """The same files, run as a trial's settings say."""
        runs_code = bool(values.get("trust_remote_code")) if self.has_optional_code else self.remote_code
        return replace(self, remote_code=runs_code, global_attention=bool(values.get("global_attention")))

    def at(self, folder: str | Path) -> "Encoder":
        """The same encoder, read from a copy of its files."""
        return replace(self, folder=str(Path(folder).absolute()))

    def locate(self, *, weights: bool = True) -> Path:
        """The folder of its files, downloaded if need be."""
        if self.folder is not None:
            self.check_unchanged()
            return Path(self.folder)
        folder = hub.cached_snapshot(self.name, self.revision)
        if folder is None or self.sentence or self.remote_code or self.architecture.causal:
            folder = hub.snapshot(self.name, self.revision, code=self.remote_code)
        if weights:
            hub.fetch_weights(self.name, folder, self.sentence.weight_folders if self.sentence else ())
        return folder

    def check_unchanged(self) -> None:
        """Refuses a local folder whose content is no longer this revision. Call it after reading, too."""
        if self.folder is None:
            return
        folder = Path(self.folder)
        if not (folder / "config.json").is_file():
            raise ModelError(f"the encoder's folder {folder} is not on this machine")
        if self.stamp is None or (stamp := files.folder_stamp(folder)) == self.stamp:
            return
        if _content_hashes(folder, stamp)[0] != self.revision:
            raise ModelError(
                f"the files of encoder {self.name!r} in {folder} have changed since they were first read; "
                "put them back, or start again to use the new ones"
            )


def fetch(encoder: Encoder) -> None:
    """Downloads the encoder's weights, unless they are here."""
    encoder.locate()


@pinned
def describe(name: str, base: Path) -> Encoder:
    """The encoder that a folder, a hub name or `name@revision` stands for."""
    folder = base / Path(name).expanduser()
    if folder.is_dir():
        folder = folder.resolve()
        return _describe_folder(name, folder, files.folder_stamp(folder))
    if name.startswith((".", "/", "~")) or name.partition("@")[0].count("/") > 1:
        raise ModelError(f"encoder {name!r}: there is no folder {folder}")
    found = _describe_hub(name)
    if isinstance(found, str):
        raise ModelError(found)
    return found


@lru_cache(maxsize=64)
def _content_hashes(folder: Path, stamp: str) -> tuple[str, str]:
    """`stamp` changes with the files, so that an edited folder is read again."""
    return files.content_hashes(folder)


@lru_cache(maxsize=64)
def _describe_folder(name: str, folder: Path, stamp: str) -> Encoder:
    tensors = files.all_tensor_names(folder)
    revision, of_transformer = _content_hashes(folder, stamp)
    encoder = replace(
        _read(name, revision, folder, tensors), transformer_revision=of_transformer, stamp=stamp
    )
    for module in encoder.sentence.weight_folders if encoder.sentence else ():
        if not files.all_tensor_names(folder / module):
            encoder = _obstructed(encoder, f"{module} has no weights")
    return encoder.at(folder)


@lru_cache(maxsize=64)
def _describe_hub(typed: str) -> Encoder | str:
    """The encoder, or why there is none: a refusal is cached too, so that the hub is asked once."""
    name, _, revision = typed.partition("@")
    try:
        folder = hub.snapshot(name, revision or None)
        encoder = _read(name, folder.name, folder, hub.tensor_names(name, folder))
    except ModelError as error:
        return str(error)
    listed = hub.listing(name, folder.name)
    if listed is None:
        # Sentence encoders are saved without a masked-language head.
        is_unknown = not encoder.sentence and not encoder.has_language_head
    else:
        is_unknown = any(file in listed and not (folder / file).exists() for file in _SENTENCE_FILES)
    if is_unknown:
        reason = "the hub cannot be reached, and its cache lacks the files that say how the encoder pools"
        return _obstructed(encoder, reason)
    return encoder


def _obstructed(encoder: Encoder, obstacle: str) -> Encoder:
    return replace(
        encoder, sentence=Sentence(encoder.hidden_size, obstacle=obstacle), sentence_pooling="sentence"
    )


def _read(name: str, revision: str, folder: Path, tensors: list[str]) -> Encoder:
    config = files.read_json(folder / "config.json")
    if not config:
        raise ModelError(f"encoder {name!r} has no config.json")
    if not tensors:
        raise ModelError(f"encoder {name!r} has neither model.safetensors nor pytorch_model.bin")
    if not files.has_tokenizer(folder):
        raise ModelError(f"encoder {name!r} has no tokenizer files")
    if config.get("is_encoder_decoder"):
        raise ModelError(f"{name!r} is an encoder-decoder model; name an encoder such as BERT, or a decoder")
    try:
        architecture = read_architecture(config)
    except KeyError as error:
        raise ModelError(
            f"episweep does not support the architecture {config.get('model_type')} of {name!r}: "
            f"its config.json has no {error}"
        ) from None
    sentence = read_sentence(folder, architecture.hidden_size)
    return Encoder(
        name=name,
        revision=revision,
        folder=None,
        architecture=architecture,
        has_language_head=language_head(set(tensors)) is not None,
        sentence_pooling=sentence.pooling(architecture.hidden_size) if sentence else None,
        remote_code="auto_map" in config,
        sentence=sentence,
        has_optional_code=isinstance(config.get("auto_map"), dict) and has_library_class(config),
    )
