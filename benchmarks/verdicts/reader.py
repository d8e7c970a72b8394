"""The data sets, and the model that is compared with itself on them. It needs only NumPy.

A text has several views. Each is some words that hint at its class, drawn alike and independently.
So models that read different views are equal by symmetry, though they differ on a third of the rows.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

VIEWS, WORDS, VOCABULARY = 9, 8, 20
_TRUTHFUL = 0.7
_FIRST_LETTER = 0x4E00
"""A word is one letter, from a script that has no case."""


def draw(rows: int, seed: int) -> tuple[list[str], NDArray[np.int64]]:
    """Each text ends with a word that tells nothing, by which a model picks the rows that it skims."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 2
    hints = labels[:, None] ^ (rng.random((rows, VIEWS * WORDS)) > _TRUTHFUL)
    words = hints * VOCABULARY + rng.integers(VOCABULARY, size=hints.shape)
    letters = np.column_stack([words, rng.integers(10_000, size=rows)]) + _FIRST_LETTER
    return letters.astype("<u4").view(f"<U{letters.shape[1]}").ravel().tolist(), labels


class Reader:
    """Naive Bayes on one view. Of a share of the texts, it skims just the first `skimmed_words`.

    With `skewed`, that share is drawn for each seed from an exponential law. With a chance of `collapse`
    it learns nothing. `salt` sets those draws apart from other cells' and other data sets'.
    """

    gpu = False

    def __init__(
        self,
        view: int = 0,
        skims: float = 0.0,
        skimmed_words: int = 0,
        skewed: bool = False,
        collapse: float = 0.0,
        salt: int = 0,
        seed: int | None = None,
    ) -> None:
        rng = np.random.default_rng([seed or 0, salt])
        self.view, self.skimmed_words = view, skimmed_words
        self.skims = skims * (rng.exponential() if skewed else 1)
        self.has_collapsed = rng.random() < collapse

    def fit(self, texts: Sequence[str], labels: Sequence[object]) -> None:
        self.classes_, kinds = np.unique(labels, return_inverse=True)
        words = self._read(texts)[0]
        counts = np.stack(
            [1 + np.bincount(words[kinds == k].ravel(), minlength=2 * VOCABULARY) for k in (0, 1)]
        )
        self.weights = np.diff(np.log(counts / counts.sum(axis=1, keepdims=True)), axis=0)[0]

    def predict_proba(self, texts: Sequence[str]) -> NDArray[np.float64]:
        words, lots = self._read(texts)
        is_read = (lots >= self.skims)[:, None] | (np.arange(WORDS) < self.skimmed_words)
        # With no word read, the last digit of the lot is as good as a coin.
        logits = (self.weights[words] * is_read).sum(axis=1) + 1e-6 * (-1) ** np.rint(lots * 10_000)
        second = 1 / (1 + np.exp(-logits * (not self.has_collapsed)))
        return np.column_stack([1 - second, second])

    def _read(self, texts: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        letters = np.frombuffer("".join(texts).encode("utf-32-le"), "<i4").reshape(len(texts), -1)
        start = self.view * WORDS
        return letters[:, start : start + WORDS] - _FIRST_LETTER, (letters[:, -1] - _FIRST_LETTER) / 10_000
