"""An encoder's files, in a local folder or in the model hub's cache. Imports without torch."""

import hashlib
import json
import struct
from functools import lru_cache
from pathlib import Path
from typing import Any

from models.errors import ModelError

_SMALL = ["*.json", "*.txt", "*.model"]
_WEIGHTS = ["model.safetensors", "model-*-of-*.safetensors"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]
_TOKENIZERS = ["tokenizer.json", "vocab.*", "*.model"]
_LONGEST_HEADER = 100_000_000


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file, or an empty one if there is no such file."""
    if not path.is_file():
        return {}
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} must hold a JSON object")
    return content


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def weight_files(folder: Path) -> list[Path]:
    return _matching(folder, _WEIGHTS)


def has_all_weights(folder: Path) -> bool:
    """False too when only some shards have been downloaded."""
    found = weight_files(folder)
    if (folder / "model.safetensors").is_file():
        return True
    return bool(found) and len(found) == int(found[0].stem.rpartition("-")[2])


def has_tokenizer(folder: Path) -> bool:
    return bool(_matching(folder, _TOKENIZERS))


def encoder_files(folder: Path) -> list[Path]:
    """Every file that decides what the encoder in this folder computes."""
    return _matching(folder, [*_SMALL, *_WEIGHTS, "*.py", "1_Pooling/config.json"])


def tensor_names(file: Path) -> list[str]:
    """The names in a safetensors file, from its header alone."""
    try:
        with file.open("rb") as stream:
            (length,) = struct.unpack("<Q", stream.read(8))
            header = json.loads(stream.read(min(length, _LONGEST_HEADER)))
        header.pop("__metadata__", None)
        end = 8 + length + max(entry["data_offsets"][1] for entry in header.values())
    except (struct.error, ValueError, KeyError, AttributeError) as error:
        raise ModelError(f"{file} is damaged: it is not a safetensors file") from error
    if file.stat().st_size < end:
        raise ModelError(f"{file} is damaged: it is cut short")
    return list(header)


def content_hash(folder: Path) -> str:
    """A hash of the encoder's files, which is the same wherever the folder is moved."""
    digest = hashlib.sha256()
    for path in encoder_files(folder):
        digest.update(path.relative_to(folder).as_posix().encode())
        with path.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:40]


def cached_snapshot(name: str, revision: str | None) -> Path | None:
    """The hub cache's folder for this model if it has a configuration and a tokenizer. No network."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:
        return None
    if isinstance(config, str) and has_tokenizer(Path(config).parent):
        return Path(config).parent
    return None


def download(name: str, revision: str | None, *, weights: bool, code: bool = False) -> Path:
    from huggingface_hub import snapshot_download

    patterns = _SMALL + (_WEIGHTS if weights else []) + (["*.py"] if code else [])
    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_RUNTIMES
            )
        )
    # The hub's client raises its own errors, its HTTP library's and the file system's.
    except Exception as error:
        pinned = f"{name}@{revision}" if revision else name
        raise ModelError(
            f"encoder {pinned!r} is not a folder, and the model hub did not give it: {_first_line(error)}"
        ) from error


@lru_cache(maxsize=64)
def remote_tensor_names(name: str, revision: str) -> list[str]:
    """The names of a hub model's tensors, without downloading them. Empty if it has no safetensors."""
    from huggingface_hub import get_safetensors_metadata
    from huggingface_hub.errors import NotASafetensorsRepoError

    try:
        return list(get_safetensors_metadata(name, revision=revision).weight_map)
    except NotASafetensorsRepoError:
        return []
    # Some mirrors serve no byte ranges. The whole file is needed soon anyway.
    except Exception:
        folder = download(name, revision, weights=True)
        return [tensor for file in weight_files(folder) for tensor in tensor_names(file)]


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
