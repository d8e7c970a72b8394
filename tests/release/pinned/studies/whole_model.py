"""A user's whole model. `recording_studies.py` puts a copy beside the studies that name it."""

import json
from collections import Counter

import numpy as np


class WordCounts:
    gpu = False

    def __init__(self, smoothing=1.0):
        self.smoothing = smoothing

    def fit(self, texts, labels):
        self.classes_ = sorted(map(str, set(labels)))
        self.counts = [Counter() for _ in self.classes_]
        for text, label in zip(texts, labels, strict=True):
            self.counts[self.classes_.index(label)].update(text.split())

    def predict_proba(self, texts):
        votes = np.array([[sum(own[word] for word in text.split()) for own in self.counts] for text in texts])
        votes = votes + self.smoothing
        return votes / votes.sum(1, keepdims=True)

    def save(self, folder):
        (folder / "counts.json").write_text(json.dumps(vars(self)), encoding="utf-8")

    @classmethod
    def load(cls, folder):
        model = cls()
        vars(model).update(json.loads((folder / "counts.json").read_text(encoding="utf-8")))
        model.counts = list(map(Counter, model.counts))
        return model
