"""Logistic or ridge regression on TF-IDF. It is written as a user would write a whole model."""

import json
import sys
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.class_weight import compute_sample_weight

from models.methods.dual_logistic import CERTAIN, fit_dual, through

Texts = Sequence[str] | Sequence[tuple[str, str]]

MOST_BYTES = 2**30
"""Where scikit-learn's fit would take more, `dual_logistic.py` finds the same optimum."""
_BYTES_A_WEIGHT, _BYTES_A_WEIGHT_OF_SEVERAL = 340, 64
"""Its solver holds many copies of them, but several labels are fitted one at a time."""
_CUT_AT_MARKS = r"\w+|[^\w\s]"
"""How the first release read words."""
_WITHOUT_SPACES = ("THAI", "LAO", "MYANMAR", "KHMER")
_SPARSE_PARTS = ("data", "indices", "indptr")


@cache
def _word_pattern() -> str:
    """Python's \\w lacks the vowel signs, accents and joiners inside words.

    In scripts without spaces they still end a token, which would else be a whole sentence.
    """
    marks = (own for own in map(chr, range(sys.maxunicode)) if unicodedata.category(own)[0] == "M")
    inside = "".join(own for own in marks if not unicodedata.name(own).startswith(_WITHOUT_SPACES))
    return rf"\w[\w{inside}\u200c\u200d]*|[^\w\s]"


class Tfidf:
    classes_: NDArray[Any]
    _rows: Any = None
    """If set, the features of the training rows, and `_weight` has a column for each of those."""

    def __init__(
        self, word_ngrams: int, character_ngrams: int, tfidf_penalty: float, class_weight: str
    ) -> None:
        self._settings = [word_ngrams, character_ngrams, tfidf_penalty, class_weight]
        self._vectorizers = [
            TfidfVectorizer(token_pattern=_word_pattern(), ngram_range=(1, word_ngrams), sublinear_tf=True)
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
        if labels.dtype.kind == "f":
            ridge = Ridge(1 / self._regression.C, tol=1e-6).fit(x, labels)
            self.classes_, self._weight, self._bias = (
                np.empty(0),
                ridge.coef_[None],
                np.array([ridge.intercept_]),
            )
            return self
        self.classes_ = np.arange(labels.shape[1]) if self._has_several else np.unique(labels)
        each = _BYTES_A_WEIGHT_OF_SEVERAL if self._has_several else _BYTES_A_WEIGHT
        if each * len(self.classes_) * x.shape[1] > MOST_BYTES:
            self._fit_dual(x, labels if self._has_several else labels[:, None])
            return self
        fits = [self._fitted(x, own) for own in (labels.T if self._has_several else [labels])]
        self._weight, self._bias = (np.concatenate(parts) for parts in zip(*fits, strict=True))
        return self

    def _fit_dual(self, x: Any, labels: NDArray[Any]) -> None:
        """`labels` has a column for each of several, or else one."""
        targets = labels if self._has_several else labels == self.classes_
        compete = not self._has_several and len(self.classes_) > 2
        targets = targets if compete or self._has_several else targets[:, -1:]
        weights = np.stack([compute_sample_weight(self._regression.class_weight, own) for own in labels.T], 1)
        self._rows, targets, weights = (own.astype(np.float32) for own in (x, targets, weights))
        mixtures, self._bias = fit_dual(self._rows, targets, weights, 1 / self._regression.C, compete)
        self._weight = mixtures.T

    def _fitted(self, x: Any, labels: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        if len(set(labels)) == 1:
            return np.zeros((1, x.shape[1])), np.full(1, CERTAIN if labels[0] else -CERTAIN)
        self._regression.fit(x, labels)
        return self._regression.coef_, self._regression.intercept_

    def predict(self, texts: Texts) -> NDArray[np.float64]:
        """For numbers."""
        return np.asarray(self._features(texts) @ self._weight[0] + self._bias)

    def predict_proba(self, texts: Texts) -> NDArray[np.float64]:
        x, weight = self._features(texts), self._weight.T
        logits = (x @ weight if self._rows is None else through(x, self._rows, weight)) + self._bias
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
        keeps_marks = self._vectorizers[0].token_pattern != _CUT_AT_MARKS
        described = [self._settings, terms, self.classes_.tolist(), self._has_several, keeps_marks]
        (folder / "terms.json").write_text(json.dumps(described), "utf-8")
        arrays = {f"idf.{place}": own.idf_ for place, own in enumerate(self._vectorizers)}
        arrays |= {"weight": np.ascontiguousarray(self._weight), "bias": self._bias}
        if self._rows is not None:
            arrays |= {part: getattr(self._rows, part) for part in _SPARSE_PARTS}
            arrays["shape"] = np.array(self._rows.shape)
        (folder / "regression.safetensors").write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: Path) -> Self:
        described = json.loads((folder / "terms.json").read_text("utf-8"))
        settings, terms, classes, has_several, *keeps_marks = described
        model, arrays = cls(*settings), safetensors.numpy.load_file(folder / "regression.safetensors")
        for place, vectorizer in enumerate(model._vectorizers):
            vectorizer.set_params(vocabulary=terms[place]).idf_ = arrays[f"idf.{place}"]
        if not any(keeps_marks):
            model._vectorizers[0].set_params(token_pattern=_CUT_AT_MARKS)
        if "shape" in arrays:
            model._rows = sparse.csr_matrix(tuple(map(arrays.get, _SPARSE_PARTS)), tuple(arrays["shape"]))
            model._rows.check_format()
        model.classes_, model._has_several = np.array(classes), has_several
        model._weight, model._bias = arrays["weight"], arrays["bias"]
        return model


def _sides(texts: Texts) -> list[Sequence[Any]]:
    return [texts] if isinstance(texts[0], str) else list(zip(*texts, strict=True))
