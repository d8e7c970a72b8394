"""What `tfidf` takes for a word, and its fit for many classes."""

import json
import tracemalloc
import unicodedata

import numpy as np
import pytest

from models.methods import tfidf
from models.methods.tfidf import Tfidf
from tests import tiny


def saved_words(text, folder):
    Tfidf(1, 0, 0.1, "none").fit([text, text], np.array(["a", "b"])).save(folder)
    return set(json.loads((folder / "terms.json").read_text())[1][0])


@pytest.mark.parametrize(
    "text",
    [
        "पार्सल नहीं मिला",
        "আমার পার্সেল",
        "தமிழ் மொழி",
        "ශ්\u200dරී ලංකා",
        "كَتَبَ الدَّرْسَ",
        "می\u200cخواهم بروم",
        "שָׁלוֹם עֲלֵיכֶם",
        "İstanbul İzmir",
        unicodedata.normalize("NFD", "tiếng việt žluťoučký"),
    ],
)
def test_words_with_marks_stay_whole(tmp_path, text):
    assert saved_words(text, tmp_path) == set(text.lower().split())
    model = Tfidf(1, 0, 0.1, "none").fit(text.split()[:2], np.array(["a", "b"]))
    model.save(tmp_path)
    assert Tfidf.load(tmp_path).predict_proba(text.split()[:2]).argmax(1).tolist() == [0, 1]


def test_punctuation_emoji_and_scripts_without_spaces_are_still_cut(tmp_path):
    assert saved_words("है। ❤\ufe0fyou", tmp_path) == {"है", "।", "❤", "\ufe0f", "you"}
    assert len(saved_words("พัสดุยังไม่มา", tmp_path)) > 3


def labelled(kind):
    texts, several = tiny.rows_of_several(120)
    if kind == "several":
        return texts, np.array([[*(name in own for name in tiny.CUES), 0, 1] for own in several], np.int64)
    names = np.array([own[0] if own else "none" for own in several])
    pairs = list(zip(texts, reversed(texts), strict=True))
    return pairs if kind == "pairs" else texts, np.where(names == "joy", "a", "b") if kind == "two" else names


@pytest.mark.parametrize(
    ("class_weight", "penalty"), [("none", 0.1), ("balanced", 0.1), ("none", 1e-3), ("none", 50)]
)
@pytest.mark.parametrize("kind", ["two", "many", "several", "pairs"])
def test_the_lean_fit_is_scikit_learns_and_is_saved(monkeypatch, tmp_path, kind, class_weight, penalty):
    texts, labels = labelled(kind)
    usual, lean = (Tfidf(2, 0, penalty, class_weight) for _ in range(2))
    usual._regression.set_params(tol=1e-10)
    expected = usual.fit(texts[:80], labels[:80]).predict_proba(texts)
    monkeypatch.setattr(tfidf, "MOST_BYTES", 0)
    lean.fit(texts[:80], labels[:80]).save(tmp_path)
    np.testing.assert_allclose(lean.predict_proba(texts), expected, atol=0.05 if penalty < 0.01 else 2e-3)
    assert np.array_equal(Tfidf.load(tmp_path).predict_proba(texts), lean.predict_proba(texts))


def test_many_classes_take_less_memory_than_their_weights_would():
    generator, classes = np.random.default_rng(0), np.arange(1200) // 2
    texts = [
        " ".join([f"c{own}"] * 3 + [f"w{n}" for n in generator.integers(9999, size=20)]) for own in classes
    ]
    model = Tfidf(2, 0, 0.1, "none")
    tracemalloc.start()
    try:
        found = model.fit(texts, classes).predict_proba([f"c{own}" for own in range(600)])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.argmax(1).tolist() == list(range(600))
    assert peak < 8 * 600 * len(model._vectorizers[0].vocabulary_)
