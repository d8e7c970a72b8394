"""Rows with their features, shared with the workers once and then referred to."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import psutil

from models.types import Rows
from search.features.requests import FeatureRequests
from search.planning.trials import Trial

_DRAWN_BYTES = 512 * 2**20
_WHOLE_SHARE = 0.2
"""Of the machine's memory. Ray's object store has 30%."""
_MOST_BLOCKS = 256
_LEAST_BLOCKS = 6
"""One trial's: its training, validation, test and unlabelled rows, and two sets of unknown classes."""


class Block(NamedTuple):
    key: str
    handle: Any


class _Recent:
    """The most recently used blocks. One that a running job holds lives on without this."""

    def __init__(self, most_bytes: float) -> None:
        self._most_bytes = most_bytes
        self._kept: OrderedDict[str, tuple[Block, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: str) -> Block | None:
        if key not in self._kept:
            return None
        self._kept.move_to_end(key)
        return self._kept[key][0]

    def add(self, block: Block, size: int) -> None:
        self._kept[block.key] = block, size
        self._bytes += size
        while len(self._kept) > _LEAST_BLOCKS and (
            self._bytes > self._most_bytes or len(self._kept) > _MOST_BLOCKS
        ):
            self._bytes -= self._kept.popitem(last=False)[1][1]


class Blocks:
    def __init__(self, features: FeatureRequests, share: Callable[[Rows], Any]) -> None:
        self._features = features
        self._share = share
        self._drawn = _Recent(_DRAWN_BYTES)
        self._whole = _Recent(_WHOLE_SHARE * psutil.virtual_memory().total)
        """Whole splits serve every seed, so the many small draws between them must not push them out."""

    def of(self, trial: Trial) -> dict[str, Block]:
        recipes, blocks = trial.setup.config.recipes, {}
        for part, row_set in trial.row_sets.items():
            key = " ".join([row_set.digest, *(recipe.key for recipe in recipes)])
            recent = self._whole if row_set.size == len(row_set.split) else self._drawn
            if (block := recent.get(key)) is None:
                positions, weights = row_set.draw()
                texts = row_set.split.texts.take(positions).to_pylist()
                rows = Rows(
                    texts, row_set.split.labels[positions], weights, self._features.gather(recipes, texts)
                )
                block = Block(key, self._share(rows))
                recent.add(
                    block, sum(map(len, texts)) + sum(array.nbytes for array in rows.features.values())
                )
            blocks[part] = block
        return blocks
