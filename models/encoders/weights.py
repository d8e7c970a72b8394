"""Reads single tensors from an encoder's files of weights."""

import pickle
import zipfile
from functools import lru_cache
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from models.encoders.description import Encoder
from models.encoders.files import file_stamp, is_pickle, tensor_names, weight_files
from models.errors import ModelError


def read_tensors(file: Path) -> dict[str, Tensor]:
    """All the tensors of a file. They may be views of it. No code in a pickle runs."""
    try:
        if not is_pickle(file):
            return load_file(file)
        content = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except pickle.UnpicklingError as error:
        raise ModelError(f"{file} holds more than weights, so it is not loaded") from error
    except (OSError, RuntimeError, EOFError, SafetensorError) as error:
        raise ModelError(f"{file} is damaged: {error}") from error
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise ModelError(f"{file} must hold only tensors by name, as save_pretrained writes them")
    return content


class Weights:
    """An encoder's tensors by name, with or without the prefix of the model that saved them."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._stamps = {file: file_stamp(file) for file in weight_files(encoder.locate())}
        self._unpickled = {file: read_tensors(file) for file in self._stamps if is_pickle(file)}
        self._places = {
            name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias"): (
                file,
                name,
            )
            for file in self._stamps
            for name in self._unpickled.get(file) or tensor_names(file)
        }
        encoder.check_unchanged()
        tables = ("embeddings.word_embeddings.weight", "embeddings.tok_embeddings.weight")
        self.word_table = next((name for name in self._places if name.endswith(tables)), tables[0])
        self._prefix = self.word_table.rpartition("embeddings.")[0].rpartition("embeddings.")[0]

    def __contains__(self, name: object) -> bool:
        return name in self._places or f"{self._prefix}{name}" in self._places

    def read(self, name: str, rows: list[int] | None = None) -> Tensor:
        """A float32 copy of the tensor, or of some of its rows."""
        if name not in self:
            raise ModelError(f"the weights of {self._encoder.name!r} have no tensor {name!r}")
        file, stored = self._places.get(name) or self._places[self._prefix + name]
        self._check(file)
        tensor = self._read(file, stored, rows)
        self._check(file)
        return tensor

    def _check(self, file: Path) -> None:
        """Tensors are read as they are needed, which may be long after the folder was first checked."""
        if (stamp := file_stamp(file)) != self._stamps[file]:
            self._encoder.check_unchanged()
            self._stamps[file] = stamp

    def _read(self, file: Path, stored: str, rows: list[int] | None) -> Tensor:
        if file in self._unpickled:
            whole = self._unpickled[file][stored].detach()
            part = whole if rows is None else whole[rows]
            return part.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        with safe_open(file, "pt") as tensors:
            if rows is None:
                return tensors.get_tensor(stored).to(torch.float32, copy=True)
            table = tensors.get_slice(stored)
            return torch.cat([table[row : row + 1] for row in rows]).float()


@lru_cache(maxsize=8)
def load_weights(encoder: Encoder) -> Weights:
    return Weights(encoder)
