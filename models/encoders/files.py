"""An encoder's files in a folder. Imports without torch."""

import hashlib
import json
import os
import pickletools
import re
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from models.errors import ModelError

SMALL = ["*.json", "*.txt", "*.model"]
CHAT_TEMPLATE = "chat_template.jinja"
SAFETENSORS = ["model.safetensors", "model-*-of-*.safetensors"]
PICKLES = ["pytorch_model.bin", "pytorch_model-*-of-*.bin"]
_TOKENIZERS = ["tokenizer.json", "vocab.*", "*.model"]
_LONGEST_HEADER = 100_000_000
_PICKLES_BEFORE_THE_NAMES = 3
"""In the format before torch 1.6: a magic number, a version and the machine's byte order."""


def read_json(path: Path, kind: type = dict) -> Any:
    """The object or the list in a file, or an empty one if there is no such file."""
    if not path.is_file():
        return kind()
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, kind):
        raise ModelError(f"{path} must hold a JSON {'object' if kind is dict else 'list'}")
    return content


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def weight_files(folder: Path) -> list[Path]:
    """Pickles count only where there are no safetensors."""
    return _matching(folder, SAFETENSORS) or _matching(folder, PICKLES)


def is_pickle(file: Path) -> bool:
    return file.suffix == ".bin"


def has_all_weights(folder: Path) -> bool:
    """False too when only some shards have been downloaded."""
    found = weight_files(folder)
    if any("-of-" not in file.name for file in found):
        return True
    return bool(found) and len(found) == int(found[0].stem.rpartition("-")[2])


def has_tokenizer(folder: Path) -> bool:
    return bool(_matching(folder, _TOKENIZERS))


def is_module_folder(name: object) -> bool:
    """Whether `modules.json` names a folder right inside the encoder's own."""
    return isinstance(name, str) and bool(re.fullmatch(r"\w[\w.-]*", name))


def transformer_files(folder: Path) -> list[Path]:
    """The files that decide every reading of the encoder."""
    return sorted([*_matching(folder, [*SMALL, "*.py", "1_Pooling/config.json"]), *weight_files(folder)])


def encoder_files(folder: Path) -> list[Path]:
    """Every file that decides what the encoder in this folder computes, a sentence encoder's modules too."""
    found = {*transformer_files(folder), *_matching(folder, [CHAT_TEMPLATE])}
    for module in read_json(folder / "modules.json", list):
        if isinstance(module, dict) and is_module_folder(module.get("path")):
            own = folder / module["path"]
            found.update(_matching(own, ["config.json"]), weight_files(own))
    return sorted(found)


def tensor_names(file: Path) -> list[str]:
    """The names in a file of weights, found without reading the tensors."""
    if is_pickle(file):
        return pickled_names(file)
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


def all_tensor_names(folder: Path) -> list[str]:
    return [name for file in weight_files(folder) for name in tensor_names(file)]


def content_hashes(folder: Path) -> tuple[str, str]:
    """Of the `encoder_files` and of the `transformer_files`. Moving the folder changes neither."""
    whole, part, of_transformer = hashlib.sha256(), hashlib.sha256(), transformer_files(folder)
    for path in encoder_files(folder):
        with path.open("rb") as stream:
            content = hashlib.file_digest(stream, "sha256").digest()
        for digest in (whole, part) if path in of_transformer else (whole,):
            digest.update(path.relative_to(folder).as_posix().encode() + content)
    return whole.hexdigest()[:40], part.hexdigest()[:40]


def file_stamp(file: Path | os.DirEntry[str]) -> tuple[int, ...]:
    """Changes whenever the file is written, replaced or removed."""
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def folder_stamp(folder: Path) -> str:
    """Changes with any file in the folder, or in a folder right inside it. It reads no file."""

    def stamps(place: str | Path, depth: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        with os.scandir(place) as entries:
            for entry in entries:
                if entry.is_file():
                    yield entry.path, file_stamp(entry)
                elif depth and entry.is_dir() and os.access(entry, os.R_OK):
                    yield from stamps(entry.path, depth - 1)

    return hashlib.sha256(ascii(sorted(stamps(folder, 1))).encode()).hexdigest()[:32]


def pickled_names(file: Path) -> list[str]:
    """Every text in the pickle, among which are its tensors' names. Nothing is unpickled."""
    try:
        operations = _operations(file)
    except (ValueError, StopIteration, zipfile.BadZipFile) as error:
        raise ModelError(f"{file} is damaged: it is not a file of torch's weights") from error
    # This only refuses early. What keeps a pickle's code from running is `weights_only`, when it is loaded.
    for name, argument in operations:
        if name == "GLOBAL" and argument.split()[0].partition(".")[0] not in ("torch", "collections"):
            called = argument.replace(" ", ".")
            raise ModelError(f"{file} holds more than weights: loading it would call {called!r}")
    return [argument for name, argument in operations if "UNICODE" in name or "STRING" in name]


def _operations(file: Path) -> list[tuple[str, Any]]:
    with file.open("rb") as stream:
        if stream.read(2) == b"PK":
            with zipfile.ZipFile(stream) as archive:
                inner = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
                return [(code.name, value) for code, value, _ in pickletools.genops(archive.read(inner))]
        stream.seek(0)
        for _ in range(_PICKLES_BEFORE_THE_NAMES):
            list(pickletools.genops(stream))
        return [(code.name, value) for code, value, _ in pickletools.genops(stream)]
