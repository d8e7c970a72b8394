"""Which rows a trial uses, and a hash of them."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import data_prep
from data_prep.label_sets import strata
from data_prep.types import Dataset, Split
from models.targets import TARGETS
from models.types import Labels
from search.hashing import digest, stream

Positions = NDArray[np.int64]
Drawn = tuple[Positions, NDArray[np.float64] | None]

HELD_OUT, WHOLE_VALIDATION = "test:held-out", "test:validation"
"""The parts of a final trial that rank cells: the validation rows that no tuning reads, and all of them.
They are scored and stored as further test sets are, hence the names."""
RANKING_ROWS = 1000
"""About the most rows of such a part, since every final trial has to answer them."""

_EMPTY = Split(pa.nulls(0, pa.large_string()), np.empty(0, np.int64))
NO_DATA = Dataset((), (), (), (), (), _EMPTY, _EMPTY, _EMPTY, fingerprint="")
"""What a function's trials get."""


@dataclass(frozen=True, slots=True)
class RowSet:
    """Some rows of a split. It keeps their hash and draws them anew when asked, so it stays small."""

    digest: str
    size: int
    split: Split = field(compare=False, repr=False)
    draw: Callable[[], Drawn] = field(compare=False, repr=False)
    """Gives the rows' positions in the split, and their weights."""

    def texts(self) -> list[str]:
        return list(self.split.texts.take(self.draw()[0]).to_pylist())


def _row_set(split: Split, draw: Callable[[], Drawn]) -> RowSet:
    positions, weights = draw()
    texts = split.texts.take(positions)
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1)
    hasher = hashlib.blake2b(offsets.tobytes(), digest_size=12)
    hasher.update(memoryview(texts.buffers()[2] or b"")[: offsets[-1]])
    hasher.update(split.labels[positions].tobytes())
    # Rounded, because the last bits of a sum depend on the processor.
    hasher.update(b"" if weights is None else weights.astype(np.float32).tobytes())
    return RowSet(hasher.hexdigest(), len(positions), split, draw)


def count_tokens(text: str) -> float:
    """Close to what subword tokenizers give, in English and in other scripts."""
    return 0.45 * len(text.split()) + 0.15 * len(text.encode())


def _whole(split: Split) -> RowSet:
    return _row_set(split, lambda: (np.arange(len(split)), None))


def _sampled(split: Split, validation: int | str, shots: int | str | None, seed: int) -> RowSet | None:
    """The validation rows that these settings ask for. None if that is all of them."""
    per_class = shots if validation == "shots" and isinstance(shots, int) else None
    total = validation if isinstance(validation, int) and validation < len(split) else None
    if per_class is None and total is None:
        return None
    own_seed = stream("validation", seed)
    return _row_set(split, lambda: data_prep.sample_validation(split.labels, per_class, total, own_seed))


def _hold_out(split: Split | None, turn: int) -> tuple[Split | None, Split | None]:
    """The rows that tuning may read, and the others: half of each class, or less of a large split.

    Turns 0 and 1 hold out different rows. A class's only row is never held out.
    """
    if split is None:
        return None, None
    classes, step = strata(split.labels), max(2, math.ceil(len(split) / RANKING_ROWS))
    order = np.lexsort((np.random.PCG64(stream("held out")).random_raw(len(split)), classes))
    place_in_class = np.argsort(order) - np.searchsorted(classes[order], classes)
    is_held = (place_in_class % step == 1 - turn) & (np.bincount(classes)[classes] > 1)
    if not is_held.any():
        return split, None
    return split.among(np.flatnonzero(~is_held)), split.among(np.flatnonzero(is_held))


def _part(name: str, known: Split | None, unknown: Split | None) -> dict[str, RowSet]:
    if known is None:
        return {}
    return {name: _whole(known)} | ({} if unknown is None else {f"unknown_{name}": _whole(unknown)})


class RowSource:
    """Draws rows from one data set or fold. A seed gives every cell the same rows."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.labels = Labels(
            dataset.classes, dataset.words, dataset.coarse_classes, dataset.coarse_words, dataset.coarse_of
        )
        self.target = TARGETS[dataset.reading.target].of_classes(dataset.classes)
        self.labels_digest = digest(asdict(self.labels))
        self.train = lru_cache(4096)(self._train)
        self.validation = lru_cache(4096)(self._validation)
        self.unknown_validation = lru_cache(4096)(self._unknown_validation)
        self.pool = lru_cache(4096)(self._pool)
        self._divided = lru_cache(2)(self._divide)
        self.mean_tokens = lru_cache(4096)(self._mean_tokens)

    @cached_property
    def tokens(self) -> NDArray[np.float64]:
        """About how many tokens each of some training texts has."""
        texts = self.dataset.train.texts.take(self._pool_order[:200]).to_pylist()
        return np.array([count_tokens(text) for text in texts or [""]])

    @cached_property
    def most_tokens(self) -> float:
        """Those of a long text: few batches have more for each row."""
        return float(np.quantile(self.tokens, 0.95))

    def _mean_tokens(self, max_length: int) -> float:
        """Zero cuts no text."""
        return float(np.minimum(self.tokens, max_length or math.inf).mean())

    @cached_property
    def test(self) -> RowSet:
        """With no test split, the whole validation split stands in."""
        return self._whole_validation if self.dataset.test is None else _whole(self.dataset.test)

    @cached_property
    def unknown_test(self) -> RowSet | None:
        """The rows of unknown classes that go with `test`."""
        split = self.dataset.unknown_validation if self.dataset.test is None else self.dataset.unknown_test
        return None if split is None else _whole(split)

    @cached_property
    def further_parts(self) -> dict[str, str]:
        """For each further test set, its name in a trial. That follows from its rows alone."""
        sides = self.dataset.tests, self.dataset.unknown_tests
        return {
            name: "test:" + digest([_whole(own[name]).digest for own in sides if name in own])
            for name in self.dataset.tests
        }

    @cached_property
    def further(self) -> dict[str, RowSet]:
        parts, dataset = self.further_parts, self.dataset
        found = {parts[name]: split for name, split in dataset.tests.items()}
        found |= {f"unknown_{parts[name]}": split for name, split in dataset.unknown_tests.items()}
        return {part: _whole(found[part]) for part in sorted(found)}

    @cached_property
    def whole_validation(self) -> dict[str, RowSet]:
        """The part that ranks untuned cells. A large split has none, as its held-out rows are enough."""
        if len(self.dataset.validation) > RANKING_ROWS:
            return {}
        return _part(WHOLE_VALIDATION, self.dataset.validation, self.dataset.unknown_validation)

    def divided(self, repeat: int) -> "tuple[RowSource, dict[str, RowSet]]":
        """Where this repeat's tuning draws its validation rows, and the part that is held out from it."""
        return self._divided(repeat % 2)

    def _divide(self, turn: int) -> "tuple[RowSource, dict[str, RowSet]]":
        known, held = _hold_out(self.dataset.validation, turn)
        unknown, held_unknown = _hold_out(self.dataset.unknown_validation, turn)
        assert known is not None
        rest = replace(self.dataset, validation=known, unknown_validation=unknown)
        return RowSource(rest), _part(HELD_OUT, held, held_unknown)

    @cached_property
    def test_groups(self) -> dict[str, NDArray[np.int32]]:
        """For each part with test rows that are no independent draws, a number that such rows share."""
        found: dict[str, NDArray[np.int32]] = {}
        for part, rows in ({"test": self.test} | self.further).items():
            if rows.split.groups is not None and part.startswith("test"):
                distinct, numbers = np.unique(rows.split.groups, return_inverse=True)
                if len(distinct) < rows.size:
                    found[part] = numbers.astype(np.int32)
        return found

    def digests(self) -> list[str]:
        """The hash of each whole split."""
        unknown = self.unknown_validation("full", None, 0), self.unknown_test
        wholes = self._whole_train, self._whole_validation, self.test, *unknown, *self.further.values()
        return [row_set.digest for row_set in wholes if row_set is not None]

    @cached_property
    def _whole_train(self) -> RowSet:
        return _whole(self.dataset.train)

    @cached_property
    def _whole_validation(self) -> RowSet:
        return _whole(self.dataset.validation)

    @cached_property
    def _pool_order(self) -> Positions:
        # One order for all seeds, so that their pools overlap and are encoded once.
        return np.random.default_rng(stream("pool")).permutation(len(self.dataset.train))

    def _train(self, shots: int | str | None, seed: int) -> RowSet:
        """`shots` is None for a method that reads no labels."""
        split = self.dataset.train
        if shots is None:
            return _row_set(split, lambda: (np.arange(0), None))
        if isinstance(shots, str):
            return self._whole_train
        return _row_set(split, lambda: (data_prep.sample_shots(split.labels, shots, seed), None))

    def _validation(self, validation: int | str, shots: int | str | None, seed: int) -> RowSet:
        return _sampled(self.dataset.validation, validation, shots, seed) or self._whole_validation

    def _unknown_validation(self, validation: int | str, shots: int | str | None, seed: int) -> RowSet | None:
        """Sampled as those of the known classes are, and at their rate."""
        if (split := self.dataset.unknown_validation) is None:
            return None
        if isinstance(validation, int):
            validation = math.ceil(validation * len(split) / len(self.dataset.validation))
        return _sampled(split, validation, shots, seed) or _whole(split)

    def _pool(self, size: int, shots: int | str | None, seed: int) -> RowSet:
        """Training rows that are not among the shots, unless the shots are all of them.

        With no shots it is a plain sample, whose classes are as frequent as in the split.
        """

        def draw() -> Drawn:
            taken = self.train(shots, seed).draw()[0]
            order = self._pool_order
            if len(taken) < len(order):
                order = order[: size + len(taken)]
                order = order[~np.isin(order, taken)]
            return order[:size], None

        return _row_set(self.dataset.train, draw)
