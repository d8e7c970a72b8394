"""Tracks which features the trials need, so that each text is encoded once, and joins them to their rows."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

import models
from models.types import Rows
from search.features.cache import Entry, text_keys
from search.planning.rows import RowSet
from search.planning.trials import Trial

_DRAWN_BYTES = 512 * 2**20
_WHOLE_SHARE = 0.2
"""Of the machine's memory. Ray's object store has 30%."""
_MOST_BLOCKS = 256
_LEAST_BLOCKS = 6
"""One trial's: its training, validation, test and unlabelled rows, and two sets of unknown classes."""


@dataclass
class _Wanted:
    recipe: models.FeatureRecipe
    entry: Entry
    backlog: dict[bytes, str] = field(default_factory=dict)
    """Texts that are needed and that no worker has yet."""
    in_flight: set[bytes] = field(default_factory=set)
    lacking: dict[str, list[bytes]] = field(default_factory=dict)
    """For each set of rows that was asked for, the texts that it still lacks."""

    def is_complete(self, row_set: RowSet) -> bool:
        if row_set.digest not in self.lacking:
            texts = row_set.texts()
            missing = {
                key: text for key, text in zip(text_keys(texts), texts, strict=True) if key not in self.entry
            }
            self.backlog.update((key, text) for key, text in missing.items() if key not in self.in_flight)
            self.lacking[row_set.digest] = list(missing)[::-1]
        lacking = self.lacking[row_set.digest]
        while lacking and lacking[-1] in self.entry:
            lacking.pop()
        return not lacking


class FeatureRequests:
    def __init__(self) -> None:
        self._wanted: dict[str, _Wanted] = {}
        self._of_recipe: dict[models.FeatureRecipe, _Wanted] = {}
        self.encoded = 0

    @property
    def backlog(self) -> int:
        return sum(len(wanted.backlog) for wanted in self._wanted.values())

    @property
    def outstanding(self) -> int:
        return self.backlog + sum(len(wanted.in_flight) for wanted in self._wanted.values())

    @property
    def lacking_recipes(self) -> list[models.FeatureRecipe]:
        return [wanted.recipe for wanted in self._wanted.values() if wanted.backlog]

    def request(self, trial: Trial) -> bool:
        """Whether all the trial's features exist. Those that do not are put in the backlog."""
        complete = [
            self._wanted_of(recipe).is_complete(row_set)
            for recipe in trial.setup.config.recipes
            for row_set in trial.row_sets.values()
        ]
        return all(complete)

    def missing(self) -> list[tuple[models.FeatureRecipe, list[str]]]:
        """The texts in each recipe's backlog."""
        return [(wanted.recipe, list(wanted.backlog.values())) for wanted in self._wanted.values()]

    def take(self, count: int) -> tuple[models.FeatureRecipe, list[str]] | None:
        """Some texts to encode. None while another process computes for all the entries that need it."""
        for wanted in self._wanted.values():
            if wanted.backlog and wanted.entry.claim():
                keys = list(islice(wanted.backlog, count))
                texts = {key: wanted.backlog.pop(key) for key in keys}
                # The process that held the entry before may have computed these.
                texts = {key: text for key, text in texts.items() if key not in wanted.entry}
                wanted.in_flight.update(texts)
                if texts:
                    return wanted.recipe, list(texts.values())
                self._release_if_idle(wanted)
        return None

    def deliver(
        self, recipe: models.FeatureRecipe, texts: Sequence[str], features: NDArray[np.float32]
    ) -> None:
        wanted, keys = self._wanted_of(recipe), text_keys(texts)
        wanted.entry.add(keys, features)
        wanted.in_flight.difference_update(keys)
        self.encoded += len(keys)
        self._release_if_idle(wanted)

    def give_back(self, recipe: models.FeatureRecipe, texts: Sequence[str]) -> None:
        wanted, keys = self._wanted_of(recipe), text_keys(texts)
        wanted.in_flight.difference_update(keys)
        wanted.backlog.update(zip(keys, texts, strict=True))

    def gather(
        self, recipes: Sequence[models.FeatureRecipe], texts: Sequence[str]
    ) -> dict[str, NDArray[np.float32]]:
        keys = text_keys(texts) if recipes else []
        return {r.key: self._wanted_of(r).entry.gather(keys, r.width) for r in recipes if keys}

    def close(self) -> None:
        for wanted in self._wanted.values():
            wanted.entry.release()

    def _wanted_of(self, recipe: models.FeatureRecipe) -> _Wanted:
        """Layer means cost nothing to compute, so they are kept, and asking for them encodes nothing anew."""
        if recipe not in self._of_recipe:
            widest = recipe.widest
            if widest.key not in self._wanted:
                self._wanted[widest.key] = _Wanted(widest, Entry(widest.key, widest.describe()))
            self._of_recipe[recipe] = self._wanted[widest.key]
        return self._of_recipe[recipe]

    @staticmethod
    def _release_if_idle(wanted: _Wanted) -> None:
        if not wanted.backlog and not wanted.in_flight:
            wanted.entry.release()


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
    """Rows with their features, shared with the workers once and then referred to."""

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
