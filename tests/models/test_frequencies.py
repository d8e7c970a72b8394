"""Moving a model to the class frequencies of unlabelled texts."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import optimize, special

import models
from models.train.calibration import _TRUST, frequency_shift
from tests import tiny

TRAINED_ON = np.array([0.25, 0.25, 0.5])
TRUE = np.array([0.7, 0.25, 0.05])
SETTINGS = {"method": "mlp", "epochs": 10, "lr": 1e-2, "class_frequencies": "estimated", "device": "cpu"}


def posteriors(separation):
    """Exact under the training frequencies, of unit Gaussians that are drawn with the true ones."""
    labels = np.repeat(np.arange(3), (2000 * TRUE).round().astype(int))
    x = separation * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(len(labels), 3))
    return special.softmax(separation * x + np.log(TRAINED_ON), 1)


def estimated(probabilities):
    return TRAINED_ON * frequency_shift(torch.tensor(probabilities), torch.tensor([0, 1, 2, 2])).exp().numpy()


def test_exact_posteriors_give_the_true_frequencies_pulled_towards_the_training_ones():
    pulled = (TRUE + _TRUST * TRAINED_ON) / (1 + _TRUST)
    np.testing.assert_allclose(estimated(posteriors(6.0)), pulled, atol=2e-3)


def test_the_estimate_maximises_the_likelihood_with_its_prior():
    probabilities = posteriors(1.0)

    def loss(logits):
        shares = special.softmax(logits)
        return -np.log(probabilities @ (shares / TRAINED_ON)).mean() - _TRUST * TRAINED_ON @ np.log(shares)

    best = special.softmax(optimize.minimize(loss, np.zeros(3)).x)
    np.testing.assert_allclose(estimated(probabilities), best, atol=1e-3)


def test_a_class_absent_from_the_training_rows_or_the_pool_gets_a_finite_shift():
    assert frequency_shift(torch.eye(3)[[0, 0]], torch.tensor([0, 1])).isfinite().all()


@pytest.fixture(scope="module")
def skewed():
    """Balanced training rows, and a pool that holds the first class alone."""
    task = tiny.toy_task()
    texts = [text for text, label in zip(task.pool.texts, task.pool.labels, strict=True) if label == 0]
    return dataclasses.replace(task, pool=models.Rows(texts, np.zeros(len(texts), np.int64)))


def test_the_shift_favours_the_pools_common_class_and_comes_after_the_curves(run, skewed):
    moved, plain = (
        run(task=skewed, **SETTINGS),
        run(task=skewed, **SETTINGS | {"class_frequencies": "training"}),
    )
    shift = np.log(moved.predictions.probabilities / plain.predictions.probabilities)
    np.testing.assert_allclose(np.ptp(shift - shift[:, :1], axis=0), 0, atol=1e-4)
    assert (shift.argmax(1) == 0).all()
    assert moved.curves == plain.curves
    assert moved.validation["nll"] != plain.validation["nll"] == plain.curves[-1]["val_nll"]


def test_the_pools_labels_are_not_read(run, skewed):
    spoilt = dataclasses.replace(skewed, pool=models.Rows(skewed.pool.texts, skewed.pool.labels + 1))
    assert run(task=spoilt, **SETTINGS).test == run(task=skewed, **SETTINGS).test
