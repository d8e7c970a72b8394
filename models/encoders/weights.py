"""Reads single tensors from an encoder's safetensors files."""

from functools import lru_cache

import torch
from safetensors import safe_open
from torch import Tensor, nn

from models.encoders.description import Encoder
from models.encoders.files import tensor_names, weight_files
from models.encoders.linear import Linear
from models.errors import ModelError


class Weights:
    """An encoder's tensors by name, with or without the prefix of the model that saved them."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._places = {
            name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias"): (
                file,
                name,
            )
            for file in weight_files(encoder.locate())
            for name in tensor_names(file)
        }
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
        with safe_open(file, "pt") as tensors:
            if rows is None:
                return tensors.get_tensor(stored).to(torch.float32, copy=True)
            table = tensors.get_slice(stored)
            return torch.cat([table[row : row + 1] for row in rows]).float()

    def linear(self, name: str) -> nn.Linear:
        layer = Linear(1, 1)
        self._fill(layer, name)
        layer.out_features, layer.in_features = layer.weight.shape
        return layer

    def norm(self, name: str) -> nn.LayerNorm:
        size = len(self.read(f"{name}.weight"))
        layer = nn.LayerNorm(size, eps=self._encoder.architecture.norm_epsilon)
        self._fill(layer, name)
        return layer

    def _fill(self, layer: nn.Module, name: str) -> None:
        layer.weight = nn.Parameter(self.read(f"{name}.weight"))
        has_bias = f"{name}.bias" in self
        layer.register_parameter("bias", nn.Parameter(self.read(f"{name}.bias")) if has_bias else None)


@lru_cache(maxsize=8)
def load_weights(encoder: Encoder) -> Weights:
    return Weights(encoder)
