"""How rows reach a head: as frozen features, or through an encoder that is being trained."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.blocks import BLOCK_ROWS
from models.encoders.encoding import encode
from models.encoders.recipe import FeatureRecipe
from models.settings.config import Config
from models.streams import Streams
from models.types import Rows


class JoinedInputs(Protocol):
    """As many rows for each of several trials. Features have the shape [trials, rows, views, size]."""

    def take(self, positions: NDArray[np.int64], streams: Streams) -> Tensor:
        """The features of some rows, [trials, rows], with gradients if the readers learn."""

    def read(self) -> Tensor:
        """The features of all rows, without gradients."""


class Inputs(Protocol):
    """Rows made ready for one reader. Features have the shape [rows, views, size]."""

    def take(self, positions: NDArray[np.int64]) -> Tensor:
        """The features of some rows, with gradients if the reader learns."""

    def read(self) -> Tensor:
        """The features of all rows, without gradients."""

    @staticmethod
    def join(inputs: Sequence[Any], parameters: Mapping[str, Tensor]) -> JoinedInputs:
        """Of several readers of one shape. `parameters` holds what they learn, stacked, by its names."""


class LoneInputs:
    """One trial's inputs, as a group of one."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def take(self, positions: NDArray[np.int64], streams: Streams) -> Tensor:
        with streams.of(0):
            return self._inputs.take(positions[0])[None]

    def read(self) -> Tensor:
        return self._inputs.read()[None]


class FrozenInputs:
    def __init__(self, features: Tensor) -> None:
        self._features = features

    def take(self, positions: NDArray[np.int64]) -> Tensor:
        device = self._features.device
        return self._features.index_select(0, torch.from_numpy(positions).to(device, non_blocking=True))

    def read(self) -> Tensor:
        return self._features

    @staticmethod
    def join(inputs: Sequence["FrozenInputs"], parameters: Mapping[str, Tensor]) -> JoinedInputs:
        return _JoinedFeatures(inputs)


class _JoinedFeatures:
    """Features that several trials share are held once."""

    def __init__(self, inputs: Sequence[FrozenInputs]) -> None:
        self._inputs, self._distinct = inputs, list(dict.fromkeys(inputs))

    @cached_property
    def _table(self) -> tuple[FrozenInputs, NDArray[np.int64]]:
        """All distinct rows, and where each trial's start."""
        parts = [inputs.read() for inputs in self._distinct]
        starts = len(parts[0]) * np.array([[self._distinct.index(inputs)] for inputs in self._inputs])
        return FrozenInputs(torch.cat(parts) if len(parts) > 1 else parts[0]), starts

    def take(self, positions: NDArray[np.int64], streams: Streams) -> Tensor:
        table, starts = self._table
        return table.take((starts + positions).ravel()).unflatten(0, positions.shape)

    def read(self) -> Tensor:
        if len(self._distinct) == 1:
            return self._distinct[0].read().expand(len(self._inputs), -1, -1, -1)
        return torch.stack([inputs.read() for inputs in self._inputs])


class Reader(nn.Module):
    """Reads through a frozen encoder, which is loaded only for rows that bring no features."""

    def __init__(self, config: Config, device: torch.device) -> None:
        super().__init__()
        self.config, self.device = config, device

    def inputs(self, rows: Rows, *, training: bool = False) -> Inputs:
        """`training` marks the rows that steps will be taken on."""
        return self._frozen([self._features(recipe, rows) for recipe in self.config.inputs])

    def borrowed(self, rows: Rows) -> Inputs:
        """As `inputs`, but a CPU reads many rows where they lie. They must never be written, and a product
        must be given a copy of some."""
        parts = [self._features(recipe, rows) for recipe in self.config.inputs]
        [first, *others] = parts
        is_ready = first.dtype == np.float32 and first.flags.c_contiguous and not others
        if self.device.type != "cpu" or len(first) <= BLOCK_ROWS or not is_ready:
            return self._frozen(parts)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # That it is read-only.
            features = torch.from_numpy(first)
        return FrozenInputs(features.unflatten(1, (-1, self.config.inputs[0].size)))

    def of(self, texts: Sequence[str]) -> Tensor:
        """The features of a few texts that every trial asks for."""
        return self._frozen(
            [_encode_once(r, tuple(texts), str(self.device)) for r in self.config.inputs]
        ).read()

    def _features(self, recipe: FeatureRecipe, rows: Rows) -> NDArray[np.float32]:
        features = rows.features.get(recipe.key)
        if features is None:
            return encode(recipe, rows.texts, str(self.device))
        if features.shape != (len(rows.labels), recipe.width):
            raise ValueError(
                f"features of shape {features.shape} for {len(rows.labels)} rows of {recipe.width}"
            )
        return features

    def _frozen(self, parts: Sequence[NDArray[np.float32]]) -> FrozenInputs:
        # A copy into torch's own memory: the arrays may be read-only, and rounding depends on alignment.
        features = torch.empty(len(parts[0]), sum(part.shape[1] for part in parts))
        np.concatenate(parts, axis=1, out=features.numpy())
        return FrozenInputs(features.to(self.device).unflatten(1, (-1, self.config.inputs[0].size)))


_encode_once = lru_cache(maxsize=64)(encode)
