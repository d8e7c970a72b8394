"""What is pinned in `pinned/mended`: models of kinds that are trained otherwise today.

`make.py` runs this file inside an old commit.
"""

import json

import numpy as np
import torch

import models
from tests import tiny
from tests.release.make import WORKSHOP
from tests.release.pins import PINNED

MENDED = PINNED / "mended"
QUICK = {"hidden_size": 8, "epochs": 2, "head_epochs": 2, "encoder_lr": 1e-2, "eval_indices": 5}
MODELS = {
    "gpt2-lora": ("gpt2", {"method": "mlp", "train": "lora", "lora_rank": 2}),
    "longformer": ("longformer", {"method": "mlp"}),
    "on-prototypes": ("bert", {"method": "epinet", "on_top_of": "prototype", "data.several_labels": True}),
    "tfidf": (None, {"method": "tfidf", "word_ngrams": 1}),
}
HINDI = ("पार्सल", "पासवर्ड", "भुगतान", "डिलीवरी")


def main():
    assert models.__file__.startswith(str(WORKSHOP))
    torch.set_num_threads(1)
    texts, names = tiny.toy_rows(4)
    labels = np.array(list(map(tiny.LABELS.names.index, names)))
    texts = [f"{text} {HINDI[label]}" for text, label in zip(texts, labels, strict=True)]
    predicted = {"texts": texts[:4]}
    for name, (family, settings) in MODELS.items():
        if family:
            folder = tiny.build_encoder(WORKSHOP / family, family, hidden_size=8, layers=1, max_length=64)
            settings = QUICK | settings | {"encoder": f"./{family}"}
        if family == "longformer":
            config = json.loads((folder / "config.json").read_text())
            config |= {"attention_window": [4], "max_position_embeddings": 64}
            (folder / "config.json").write_text(json.dumps(config))
        config = models.resolve(settings, base=WORKSHOP, half=None)
        rows = models.Rows(texts, np.eye(4, dtype=np.int64)[labels] if "on_top_of" in settings else labels)
        outcome = models.run_trial(config, models.Task(tiny.LABELS, rows, rows, rows), seed=0, device="cpu")
        models.save_model(MENDED / name, config, tiny.LABELS, outcome.weights(), {})
        predicted[name] = models.load_model(MENDED / name, "cpu").predict(texts[:4]).probabilities.tolist()
    (MENDED / "predicted.json").write_text(json.dumps(predicted) + "\n")


if __name__ == "__main__":
    main()
