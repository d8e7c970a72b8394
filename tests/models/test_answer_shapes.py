"""The shapes in which a user's model may give the probabilities of several labels."""

import dataclasses

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import models
from tests.models.test_contract import with_several

OWN = """
import pickle
import numpy as np, pandas, scipy.sparse, torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

def plain(parts):
    return np.stack([part[:, 1] for part in parts], 1)

SHAPES = {
    "list": list,
    "labels first": np.array,
    "rows first": lambda parts: np.stack(parts, 1),
    "tensor": lambda parts: torch.tensor(np.stack(parts, 1), requires_grad=True),
    "tensors": lambda parts: tuple(map(torch.tensor, parts)),
    "nested lists": lambda parts: np.stack(parts, 1).tolist(),
    "plain": plain,
    "plain lists": lambda parts: plain(parts).tolist(),
    "last axis of one": lambda parts: plain(parts)[..., None],
    "sparse": lambda parts: scipy.sparse.lil_matrix(plain(parts)),
    "frame": lambda parts: pandas.DataFrame(plain(parts)),
    "one label short": lambda parts: parts[1:],
    "three answers": lambda parts: np.ones((len(parts[0]), 4, 3)) / 3,
    "ragged": lambda parts: [parts[0][1:], *parts[1:]],
    "one number": lambda parts: 0.5,
}

class Forest:
    def __init__(self, shape="list"):
        self.shape = shape

    def fit(self, texts, labels):
        self.steps = make_pipeline(CountVectorizer(), RandomForestClassifier(3, random_state=0))
        self.steps.fit(texts, labels)

    def predict_proba(self, texts):
        return SHAPES[self.shape](self.steps.predict_proba(texts))

    def save(self, folder):
        (folder / "forest").write_bytes(pickle.dumps(vars(self)))

    @classmethod
    def load(cls, folder):
        model = cls()
        vars(model).update(pickle.loads((folder / "forest").read_bytes()))
        return model
"""
TASK = with_several(40, 9)


def trained(folder, shape, task=TASK):
    (folder / "own.py").write_text(OWN)
    config = models.resolve(
        {"method": "./own.py:Forest", "shape": shape, "data.several_labels": True}, base=folder
    )
    outcome = models.run_trial(config, task, seed=0, device="cpu")
    models.save_model(folder / "model", config, task.labels, outcome.weights(), {})
    return outcome, models.load_model(folder / "model", trust_code=True)


@pytest.mark.parametrize(
    "shape",
    [
        *("list", "labels first", "rows first", "tensor", "tensors", "nested lists"),
        *("plain", "plain lists", "last axis of one", "sparse", "frame"),
    ],
)
def test_each_shape_gives_the_same_for_any_number_of_texts(tmp_path, shape):
    forest = make_pipeline(CountVectorizer(), RandomForestClassifier(3, random_state=0))
    expected = np.array(forest.fit(TASK.train.texts, TASK.train.labels).predict_proba(TASK.test.texts))[
        ..., 1
    ].T
    outcome, model = trained(tmp_path, shape)
    np.testing.assert_allclose(outcome.predictions.probabilities, expected, atol=1e-5)
    for count in (1, 2, 4):
        np.testing.assert_allclose(
            model.predict(TASK.test.texts[:count]).probabilities, expected[:count], atol=1e-5
        )


def test_a_label_that_never_varied_keeps_its_one_answer(tmp_path):
    labels = TASK.train.labels * [1, 1, 0, 0] + [0, 0, 0, 1]
    task = dataclasses.replace(TASK, train=models.Rows(TASK.train.texts, labels))
    outcome, model = trained(tmp_path, "list", task)
    for found in (outcome.predictions, model.predict(task.test.texts)):
        np.testing.assert_allclose(found.probabilities[:, 2:], [[0, 1]] * 9, atol=1e-5)


@pytest.mark.parametrize("shape", ["one label short", "three answers", "ragged", "one number"])
def test_any_other_shape_is_refused(tmp_path, shape):
    with pytest.raises(models.ModelError, match=r"predict_proba gave .*shape"):
        trained(tmp_path, shape)
