"""Cells are ranked on the same validation rows, which no tuning has read."""

from pathlib import Path

import pytest

import search
from tests.tiny import CUES

MODELS = f"""
import os
from pathlib import Path

import numpy as np

CUES = {CUES!r}


class Steady:
    '''Right on the texts of an even length, whatever it was trained on.'''

    def fit(self, texts, labels):
        self.classes_ = list(CUES)

    def knows(self, text):
        return len(text) % 2 == 0

    def predict_proba(self, texts):
        right = [np.argmax([bool(set(text.split()) & set(own)) for own in CUES.values()]) for text in texts]
        return np.eye(4)[[(label + (not self.knows(text))) % 4 for label, text in zip(right, texts)]]

    def save(self, folder):
        pass

    @classmethod
    def load(cls, folder):
        model = cls()
        model.classes_ = list(CUES)
        return model


class Lucky(Steady):
    '''Right on the texts that an earlier trial was scored on, and on no others.'''

    def __init__(self, salt=0):
        self.diary = Path(os.environ["SCORED_TEXTS"])
        self.diary.touch()
        self.seen = self.diary.read_text().splitlines()

    def knows(self, text):
        with self.diary.open("a") as file:
            print(text, file=file)
        return text in self.seen


def hits(labels, probabilities):
    return float((probabilities.argmax(1) == labels).mean())
"""


@pytest.fixture
def run(toy, monkeypatch):
    monkeypatch.setenv("SCORED_TEXTS", str(toy.diary))
    (toy.folder / "mine.py").write_text(MODELS)

    def run(**keys):
        study = toy.study(**{"seeds": 1, "metric": "accuracy"} | keys)
        return toy.run(study, overrides=[f"fixed.{name}=null" for name in ("encoder", "epochs", "lr")])

    return run


def lucky_and_steady(shots):
    return {
        "fixed": {"shots": shots},
        "compare": {"method": ["./mine.py:Lucky", "./mine.py:Steady"]},
        "tune": {"salt": [1, 2]},
    }


def validation_means(out):
    return search.table(out).to_arrow()["val_mean"].to_pylist()


@pytest.mark.parametrize("shots", ["all", 8])
def test_a_cell_does_not_win_by_its_tunings_luck(toy, run, shots):
    run(**lucky_and_steady(shots))
    table = search.table(toy.out)
    assert table.to_arrow()["winner"].to_pylist() == [False, True]
    assert validation_means(toy.out)[0] == 0
    assert "Winner on validation rows: method=./mine.py:Steady" in " ".join(table.render("terminal").split())
    assert search.table(toy.out, view="winners").to_arrow()["method"].to_pylist() == ["./mine.py:Steady"]
    assert "Steady" in search.export(toy.out, toy.folder / "model").cell


def test_a_metric_of_ones_own_that_is_named_later_ranks_on_the_held_out_rows_too(toy, run):
    run(**lucky_and_steady("all"))
    before = validation_means(toy.out)
    assert run(**lucky_and_steady("all"), metric="./mine.py:hits").trained == 0
    assert validation_means(toy.out) == pytest.approx(before)


def test_untuned_cells_are_ranked_on_the_whole_split_and_a_tie_goes_to_more_labels(toy, run):
    run(fixed={"method": "./mine.py:Steady"}, compare={"shots": [1, "all", 2]}, seeds=2)
    texts = [line.split(",")[0] for line in Path(toy.folder, "validation.csv").read_text().splitlines()[1:]]
    even = sum(len(text) % 2 == 0 for text in texts) / len(texts)
    assert validation_means(toy.out) == pytest.approx([even] * 3)
    assert search.export(toy.out, toy.folder / "model").cell == "shots=all"
