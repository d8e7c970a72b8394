"""How many tokens a data set's texts have: what `max_length: auto` comes to, and what is cut."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_prep.types import Dataset, Split
from models.encoders.description import Encoder
from models.encoders.template import CHARACTERS_PER_TOKEN
from models.encoders.vocabulary import load_vocabulary
from models.types import PAIR_JOINER

_NEARLY_ALL = 0.99
_BYTES_TOKENISED = 1_000_000
"""For each encoder, which then takes under a second. Beyond that, a sample stands for the texts."""
_THREADS = 4


class Lengths:
    """Of some splits' texts, without a template. It reads no labels."""

    def __init__(self, splits: Iterable[Split | None]) -> None:
        self._texts = pa.chunked_array([own.texts for own in splits if own is not None], pa.large_string())
        self._sampled: dict[Encoder, tuple[NDArray[np.int64], NDArray[np.int64]]] = {}

    @classmethod
    def of(cls, dataset: Dataset) -> "Lengths":
        """Alike for every fold. Further test sets stay out, so that adding one leaves the tuning as it is."""
        return cls([dataset.train, dataset.validation, dataset.test])

    def __len__(self) -> int:
        return len(self._texts)

    def of_nearly_all(self, encoder: Encoder) -> int:
        tokens, weights = self._sample(encoder)
        return int(np.quantile(tokens, _NEARLY_ALL, weights=weights, method="inverted_cdf"))

    def mean(self, most: int, encoder: Encoder) -> float:
        tokens, weights = self._sample(encoder)
        return float(np.average(tokens.clip(max=most), weights=weights))

    def count_over(self, room: int, encoder: Encoder) -> int:
        tokens, weights = self._sample(encoder)
        return int(weights[tokens > room].sum())

    def is_estimate(self, encoder: Encoder) -> bool:
        return len(self._sample(encoder)[0]) < len(self)

    @cached_property
    def _sizes(self) -> NDArray[np.int64]:
        return np.asarray(pc.binary_length(self._texts).to_numpy())

    def _sample(self, encoder: Encoder) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The tokens of some texts, and how many texts each stands for."""
        if encoder not in self._sampled:
            most = CHARACTERS_PER_TOKEN * encoder.architecture.max_length
            step = 1 + int(np.minimum(self._sizes, most).sum()) // _BYTES_TOKENISED
            # Even steps through the texts by their size stand for them better than a random draw.
            longest_first = np.argsort(-self._sizes, kind="stable")
            starts = np.append(0, np.arange(1, len(self), step))[: len(self)]  # The longest stands alone.
            weights = np.diff(starts, append=len(self))
            texts = self._texts.take(longest_first[starts + weights // 2]).to_pylist()
            texts = [text[:most].replace(PAIR_JOINER, " ") for text in texts]
            ids = load_vocabulary(encoder).split(texts, _THREADS)
            self._sampled[encoder] = np.array(list(map(len, ids))), weights
        return self._sampled[encoder]
