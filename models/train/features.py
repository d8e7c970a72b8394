"""A frozen encoder's features, on their way to the heads of a stack."""

import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.blocks import BLOCK_ROWS
from models.encoders.encoding import encode
from models.runtime import sent
from models.settings.config import Config
from models.streams import Stream
from models.types import Rows

Chosen = Sequence[NDArray[np.int64]] | NDArray[np.int64]
"""For each trial, the positions of some of its rows."""


def frozen_features(config: Config, rows: Rows, device: torch.device, borrows: bool) -> Tensor:
    """[rows, views, size]. The encoder is loaded only for rows that bring no features.

    With `borrows`, a CPU reads many rows where they lie. They must never be written, and a product must be
    given a copy of some.
    """
    parts = []
    for recipe in config.inputs:
        part = rows.features.get(recipe.key)
        parts.append(encode(recipe, rows.texts, str(device)) if part is None else part)
        if parts[-1].shape != (len(rows.labels), recipe.width):
            raise ValueError(
                f"features of shape {parts[-1].shape} for {len(rows.labels)} rows of {recipe.width}"
            )
    is_ready = len(parts) == 1 and parts[0].dtype == np.float32 and parts[0].flags.c_contiguous
    if borrows and is_ready and device.type == "cpu" and len(rows.labels) > BLOCK_ROWS:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # That it is read-only.
            features = torch.from_numpy(parts[0])
    else:
        # A copy into torch's own memory: the arrays may be read-only, and rounding depends on alignment.
        features = torch.empty(len(rows.labels), sum(part.shape[1] for part in parts))
        np.concatenate(parts, axis=1, out=features.numpy())
    return features.to(device).unflatten(1, (-1, config.inputs[0].size))


class Features:
    """As many rows for each trial. Those that several trials share are held once."""

    def __init__(self, each: Sequence[Tensor]) -> None:
        self._each, self._distinct = each, list({id(own): own for own in each}.values())

    def read(self) -> Tensor:
        """[trials, rows, views, size]"""
        if len(self._distinct) == 1:
            return self._each[0].expand(len(self._each), -1, -1, -1)
        return torch.stack(list(self._each))

    def batches(self, chosen: Sequence[Chosen], streams: Sequence[Stream]) -> Iterator[Tensor]:
        """The same for the chosen rows of each batch in turn."""
        table, starts = self._table
        for rows in sent([starts + own for own in chosen], table.device):
            yield table.index_select(0, rows.view(-1)).unflatten(0, rows.shape)

    @cached_property
    def _table(self) -> tuple[Tensor, NDArray[np.int64]]:
        """All distinct rows, and where each trial's start."""
        starts = {id(own): place * len(own) for place, own in enumerate(self._distinct)}
        table = torch.cat(self._distinct) if self._distinct[1:] else self._distinct[0]
        return table, np.array([[starts[id(own)]] for own in self._each])
