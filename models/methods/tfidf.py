"""Logistic regression on TF-IDF. It is written as a user would write a whole model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

Texts = Sequence[str] | Sequence[tuple[str, str]]

_CERTAIN = 20.0
"""The logit of a label that all training rows have, or none."""


class Tfidf:
    classes_: NDArray[Any]

    def __init__(
        self, word_ngrams: int, character_ngrams: int, tfidf_penalty: float, class_weight: str
    ) -> None:
        self._settings = [word_ngrams, character_ngrams, tfidf_penalty, class_weight]
        self._vectorizers = [
            TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, word_ngrams), sublinear_tf=True)
        ]
        if character_ngrams:
            sizes = (min(2, character_ngrams), character_ngrams)
            self._vectorizers += [TfidfVectorizer(analyzer="char_wb", ngram_range=sizes, sublinear_tf=True)]
        weights = None if class_weight == "none" else class_weight
        self._regression = LogisticRegression(C=1 / tfidf_penalty, class_weight=weights, max_iter=1000)

    def fit(self, texts: Texts, labels: NDArray[Any]) -> Self:
        for vectorizer in self._vectorizers:
            vectorizer.fit([text for side in _sides(texts) for text in side])
        x, self._has_several = self._features(texts), labels.ndim == 2
        self.classes_ = np.arange(labels.shape[1]) if self._has_several else np.unique(labels)
        fits = [self._fitted(x, own) for own in (labels.T if self._has_several else [labels])]
        self._weight, self._bias = (np.concatenate(parts) for parts in zip(*fits, strict=True))
        return self

    def _fitted(self, x: Any, labels: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        if len(set(labels)) == 1:
            return np.zeros((1, x.shape[1])), np.full(1, _CERTAIN if labels[0] else -_CERTAIN)
        self._regression.fit(x, labels)
        return self._regression.coef_, self._regression.intercept_

    def predict_proba(self, texts: Texts) -> NDArray[np.float64]:
        logits = self._features(texts) @ self._weight.T + self._bias
        if self._has_several:
            return np.asarray(special.expit(logits))
        # Two classes have one logit.
        first = len(self.classes_) - logits.shape[1]
        return np.asarray(special.softmax(np.pad(logits, ((0, 0), (first, 0))), axis=1))

    def _features(self, texts: Texts) -> Any:
        """A pair gives its two sides, what only one of them has, and what they share."""
        parts = [sparse.hstack([own.transform(side) for own in self._vectorizers]) for side in _sides(texts)]
        if len(parts) == 2:
            parts += [abs(parts[0] - parts[1]), parts[0].multiply(parts[1])]
        return sparse.hstack(parts, format="csr")

    def save(self, folder: Path) -> None:
        terms = [own.get_feature_names_out().tolist() for own in self._vectorizers]
        described = [self._settings, terms, self.classes_.tolist(), self._has_several]
        (folder / "terms.json").write_text(json.dumps(described), "utf-8")
        arrays = {f"idf.{place}": own.idf_ for place, own in enumerate(self._vectorizers)}
        arrays |= {"weight": np.ascontiguousarray(self._weight), "bias": self._bias}
        (folder / "regression.safetensors").write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: Path) -> Self:
        settings, terms, classes, has_several = json.loads((folder / "terms.json").read_text("utf-8"))
        model, arrays = cls(*settings), safetensors.numpy.load_file(folder / "regression.safetensors")
        for place, vectorizer in enumerate(model._vectorizers):
            vectorizer.set_params(vocabulary=terms[place]).idf_ = arrays[f"idf.{place}"]
        model.classes_, model._has_several = np.array(classes), has_several
        model._weight, model._bias = arrays["weight"], arrays["bias"]
        return model


def _sides(texts: Texts) -> list[Sequence[Any]]:
    return [texts] if isinstance(texts[0], str) else list(zip(*texts, strict=True))
