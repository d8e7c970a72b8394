"""The rows and features of samples, shared with the workers once and then referred to."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from models.types import Rows
from search.features.bank import FeatureBank
from search.planning.trials import Trial
from search.running.jobs import Block

_MAX_BYTES = 512 * 2**20
_MAX_BLOCKS = 256


class Blocks:
    """Keeps the most recently used blocks. One that a running job holds lives on without this."""

    def __init__(self, bank: FeatureBank, share: Callable[[Rows], Any]) -> None:
        self._bank = bank
        self._share = share
        self._kept: OrderedDict[str, tuple[Block, int]] = OrderedDict()
        self._bytes = 0

    def of(self, trial: Trial) -> dict[str, Block]:
        recipes, blocks = trial.setup.config.recipes, {}
        for part, sample in trial.samples.items():
            key = " ".join([sample.digest, *(recipe.key for recipe in recipes)])
            if key not in self._kept:
                positions, weights = sample.draw()
                texts = sample.split.texts.take(positions).to_pylist()
                rows = Rows(texts, sample.split.labels[positions], weights, self._bank.gather(recipes, texts))
                size = sum(map(len, texts)) + sum(array.nbytes for array in rows.features.values())
                self._kept[key] = Block(key, self._share(rows)), size
                self._bytes += size
            self._kept.move_to_end(key)
            blocks[part] = self._kept[key][0]
        while len(self._kept) > len(blocks) and (self._bytes > _MAX_BYTES or len(self._kept) > _MAX_BLOCKS):
            self._bytes -= self._kept.popitem(last=False)[1][1]
        return blocks
