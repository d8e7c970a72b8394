"""`calibrate` and `class_weight`."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn import functional

import models
from models.targets import ONE_CLASS
from models.train.calibration import fit_temperature
from tests import tiny
from tests.models.test_contract import assert_survives_saving


@pytest.mark.parametrize(("indices", "scale"), [(1, 0.2), (1, 9.0), (7, 4.0)])
def test_the_temperature_is_the_one_with_the_lowest_weighted_nll(indices, scale):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(5, size=200), rng.uniform(0.2, 2, 200)
    logits = scale * (
        np.eye(5)[labels] + rng.normal(size=(200, 5)) + 0.5 * rng.normal(size=(indices, 200, 5))
    )

    def nll(temperature):
        return (
            -np.log(special.softmax(logits / temperature, axis=2).mean(0)[np.arange(200), labels]) @ weights
        )

    expected = optimize.minimize_scalar(nll, bounds=(0.02, 60), method="bounded").x
    found = fit_temperature(torch.tensor(logits).float(), torch.tensor(labels), torch.tensor(weights))
    assert found == pytest.approx(expected, rel=5e-3)


def test_a_few_rows_that_are_all_right_do_not_make_a_model_certain():
    labels = torch.arange(18) % 3
    logits = 4.0 * functional.one_hot(labels)[None]
    temperature = fit_temperature(logits, labels, torch.ones(18).double())
    assert (logits / temperature).softmax(2).max() == pytest.approx(19 / 20, abs=1e-3)


def noisy(task):
    """A third of the held-out labels are wrong, which a model of clean rows does not expect."""

    def spoilt(rows):
        return dataclasses.replace(rows, labels=np.where(np.arange(len(rows.labels)) % 3, rows.labels, 0))

    return dataclasses.replace(task, validation=spoilt(task.validation), test=spoilt(task.test))


@pytest.mark.parametrize("method", ["zero_shot", "probe", "prototype", "mlp", "epinet"])
def test_calibrating_lowers_the_nll_and_is_saved_with_the_model(configure, run, device, tmp_path, method):
    task = noisy(tiny.toy_task(train=20, others=30))
    settings = {"method": method, "penalty": 0.1, "lr": 0.03, "eval_indices": 20}
    plain, scaled = run(task=task, **settings), run(task=task, calibrate="temperature", **settings)
    assert scaled.validation["nll"] < plain.validation["nll"] and scaled.test["nll"] < plain.test["nll"]
    if method != "epinet":
        assert np.array_equal(scaled.predictions.prediction, plain.predictions.prediction)
    assert_survives_saving(configure(calibrate="temperature", **settings), task, device, tmp_path)


def test_the_temperature_never_sees_the_test_labels(run, task):
    settings = {"method": "probe", "calibrate": "temperature", "device": "cpu"}
    other = dataclasses.replace(task, test=noisy(task).test)
    assert np.array_equal(
        run(task=other, **settings).predictions.probabilities, run(**settings).predictions.probabilities
    )


@pytest.fixture(scope="module")
def uneven():
    task = tiny.toy_task(train=30)
    labels = task.train.labels
    kept = np.concatenate([np.flatnonzero(labels == c)[:count] for c, count in enumerate((30, 12, 4, 2))])
    return dataclasses.replace(task, train=models.Rows([task.train.texts[row] for row in kept], labels[kept]))


def test_a_balanced_probe_equals_scikit_learns(configure, run, uneven):
    settings = {"method": "probe", "class_weight": "balanced", "standardize": False, "penalty": 2.0}
    train, test = (
        models.encode(configure(**settings).inputs[0], r.texts) for r in (uneven.train, uneven.test)
    )
    theirs = LogisticRegression(C=0.5, class_weight="balanced", tol=1e-8, max_iter=5000)
    expected = theirs.fit(train.astype(float), uneven.train.labels).predict_proba(test)
    np.testing.assert_allclose(run(task=uneven, **settings).predictions.probabilities, expected, atol=1e-2)


def test_a_balanced_loss_weighs_each_row_as_scikit_learn_does():
    labels = torch.tensor([0, 0, 0, 0, 3, 3, 1])
    logits = torch.randn(2, 7, 4, generator=torch.Generator().manual_seed(0))
    weights = ONE_CLASS.balanced_weights(functional.one_hot(labels).T.float())
    np.testing.assert_allclose(weights, compute_sample_weight("balanced", labels), rtol=1e-6)
    each = [functional.cross_entropy(own, labels, reduction="none", label_smoothing=0.1) for own in logits]
    expected = (torch.stack(each) * weights).mean()
    assert ONE_CLASS.loss(logits, labels, torch.tensor(0.1), weights) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["mlp", "prompt"])
def test_balanced_steps_give_rare_classes_more_of_the_probability(run, uneven, method):
    settings = {"task": uneven, "method": method, "epochs": 5, "lr": 3e-3}
    plain, balanced = run(**settings), run(class_weight="balanced", **settings)
    assert (
        balanced.predictions.probabilities[:, 2:].mean() > 1.2 * plain.predictions.probabilities[:, 2:].mean()
    )


@pytest.mark.parametrize("method", ["probe", "mlp"])
def test_fused_trials_get_their_own_weights_and_temperatures(configure, uneven, device, method):
    config = configure(method=method, epochs=2, class_weight="balanced", calibrate="temperature")
    turned = dataclasses.replace(uneven.train, labels=3 - uneven.train.labels)
    tasks = [noisy(uneven), dataclasses.replace(noisy(uneven), train=turned)]
    fused = models.run_trials([models.TrialSpec(config, task, 0) for task in tasks], device=device)
    for found, task in zip(fused, tasks, strict=True):
        assert found.fused == 2
        alone = models.run_trial(config, task, seed=0, device=device)
        np.testing.assert_allclose(
            found.predictions.probabilities, alone.predictions.probabilities, atol=3e-3
        )
