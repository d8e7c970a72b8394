"""Rows with any number of labels."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn import functional

import models
from models.methods import label_odds
from models.metrics.scores import FORMULAS
from models.targets import SEVERAL_LABELS
from models.targets.several import FEWEST_ROWS, tuned_thresholds
from tests.models.test_contract import constant_nll, with_several

SEVERAL = {"data.several_labels": True}
QUICK = {"pooling": "mean", "epochs": 30, "lr": 0.02, "penalty": 1.0, "eval_indices": 20, **SEVERAL}
POOLED = [name for name, method in models.METHODS.items() if not method.cloze and name != "in_context"]


@pytest.fixture(scope="module")
def task():
    return with_several(160)


def trial(configure, task, device="cpu", **settings):
    return models.run_trial(configure(**QUICK | settings), task, seed=0, device=device)


@pytest.mark.filterwarnings("ignore")
@given(seed=st.integers(0, 999), rows=st.integers(8, 60), weighted=st.booleans())
def test_scores_equal_scikit_learns(seed, rows, weighted):
    generator = np.random.default_rng(seed)
    p, labels = generator.random((rows, 4)).round(1).clip(0.01, 0.99), generator.integers(2, size=(rows, 4))
    labels[:2], labels[:, 3] = [[0], [1]], 0
    given_as = {"sample_weight": generator.uniform(0.1, 5, rows) if weighted else np.ones(rows)}
    predicted = (p >= [0.5, 0.3, 0.8, 0.95]).astype(np.int64)

    def by_label(metric, answers):
        return [metric(labels[:, label], answers[:, label], **given_as) for label in range(4)]

    def correlation(true, called, **more):
        """Of a constant it is 0, which scikit-learn can miss by rounding the weights' sums."""
        return metrics.matthews_corrcoef(true, called, **more) if np.ptp(true) and np.ptp(called) else 0

    expected = {
        f"{kind}_f1": metrics.f1_score(labels, predicted, average=kind, **given_as)
        for kind in ("macro", "micro", "weighted")
    }
    expected |= {
        "accuracy": metrics.accuracy_score(labels, predicted, **given_as),
        "mcc": np.mean(by_label(correlation, predicted)),
        "auroc": metrics.roc_auc_score(labels[:, :3], p[:, :3], **given_as),
        "brier": sum(by_label(metrics.brier_score_loss, p)),
        "nll": sum(by_label(lambda *both, **more: metrics.log_loss(*both, labels=[0, 1], **more), p)),
    }
    scored = SEVERAL_LABELS.scored(labels, p, given_as["sample_weight"], predicted)
    assert {name: FORMULAS[name].of(scored) for name in expected} == pytest.approx(expected, abs=1e-9)


def test_the_loss_is_torchs_with_scikit_learns_weights():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(1, 3, 20, 4, generator=generator)
    labels = (torch.rand(1, 20, 4, generator=generator) < torch.tensor([0.5, 0.2, 0.1, 0])).long()
    weights = SEVERAL_LABELS.balanced_weights(labels.mT.float())
    np.testing.assert_allclose(
        weights[0].T, [compute_sample_weight("balanced", own) for own in labels[0].T], rtol=1e-5
    )
    expected = functional.binary_cross_entropy_with_logits(
        logits, (0.8 * labels + 0.1).expand_as(logits), weights
    )
    assert float(SEVERAL_LABELS.loss(logits, labels, torch.tensor([0.2]), weights)) == pytest.approx(
        float(expected)
    )


@given(seed=st.integers(0, 999))
def test_no_threshold_gives_a_better_f1(seed):
    generator = np.random.default_rng(seed)
    labels, weights = (
        (generator.random((90, 3)) < [0.5, 0.4, 0]).astype(np.int64),
        generator.uniform(1, 3, 90),
    )
    labels[: FEWEST_ROWS - 1, 2] = 1
    p = (0.3 * labels + 0.7 * generator.random(labels.shape)).round(1).astype(np.float32)

    def f1(columns, threshold):
        true, called = labels[:, columns], p[:, columns] >= threshold
        return 2 * weights @ (true * called).sum(1) / (weights @ (true + called).sum(1))

    each, shared = (tuned_thresholds(rule, p, labels, weights) for rule in ("each", "shared"))
    for columns, threshold in ([0], each[0]), ([1], each[1]), ([0, 1, 2], shared[0]):
        assert f1(columns, threshold) == pytest.approx(max(f1(columns, other) for other in np.unique(p)))
    assert each[2] == shared[2] == shared[0]
    assert (tuned_thresholds("half", p, labels, weights) == 0.5).all()


@pytest.mark.both_devices
@pytest.mark.parametrize("method", POOLED)
def test_every_pooled_method_learns_them_and_is_saved(configure, task, device, tmp_path, method):
    settings = {"method": method, "calibrate": "temperature", "precision": "fp32", "class_weight": "balanced"}
    config = configure(**QUICK | settings | ({"epochs": 2} if method == "contrastive" else {}))
    outcome = models.run_trial(config, task, seed=0, device=device)
    predicted = outcome.predictions.prediction
    assert outcome.test["macro_f1"] == pytest.approx(
        metrics.f1_score(task.test.labels, predicted, average="macro")
    )
    assert outcome.test["macro_f1"] > 0.8
    by_label = zip(task.test.labels.T, outcome.predictions.probabilities.T.astype(float), strict=True)
    assert outcome.test["nll"] == pytest.approx(sum(metrics.log_loss(*own) for own in by_label), rel=1e-3)
    assert set(predicted.sum(1)) >= {0, 1, 2}
    models.save_model(tmp_path / "model", config, task.labels, outcome.weights(), {})
    answers = models.load_model(tmp_path / "model", "cpu").predict(task.test.texts)
    np.testing.assert_allclose(answers.probabilities, outcome.predictions.probabilities, atol=1e-3)
    np.testing.assert_array_equal(answers.prediction, predicted)


def test_platt_scaling_finds_the_likeliest_line():
    generator = np.random.default_rng(0)
    truth, is_judged = (generator.random((2, 60, 3)) < [[[0.5, 0.2, 0.05]], [[1, 1, 0.5]]]).astype(np.float32)
    scores = 0.3 * truth + generator.normal(0, 0.2, truth.shape)
    base = special.logit((truth.sum(0) + 0.25) / 61)

    def loss(point):
        slope, shared, own = point[0], point[1], point[2:]
        logits = slope * scores + base + shared + own
        prior = ((slope - 10) / 5) ** 2 + (shared / 2) ** 2 + ((own / 0.5) ** 2).sum()
        return (is_judged * (np.logaddexp(0, logits) - truth * logits)).sum() + prior / 2

    best = optimize.minimize(loss, np.zeros(5)).x
    slope, bias = label_odds.fit_odds(*map(torch.tensor, (scores, truth, is_judged, truth)))
    np.testing.assert_allclose([float(slope), *bias], [best[0], *(base + best[1] + best[2:])], atol=1e-2)


def test_prototypes_are_not_sure_of_labels_that_they_could_only_learn_by_heart(configure, task):
    shuffled = np.random.default_rng(0).permutation(task.train.labels)
    noise = dataclasses.replace(task, train=models.Rows(task.train.texts, shuffled))
    assert trial(configure, noise, method="prototype").test["nll"] < 1.1 * constant_nll(task)


@pytest.mark.both_devices
@pytest.mark.parametrize(("rows", "name_weight"), [(0, 2), (1, 2), (1, 0), (2, 0), (7, 0), (160, 0)])
def test_prototypes_fit_any_number_of_rows_and_doubt_a_label_that_none_has(
    configure, task, device, rows, name_weight
):
    few = models.Rows(task.train.texts[:rows], task.train.labels[:rows] * [1, 1, 1, 0])
    settings = {"method": "prototype", "name_weight": name_weight, "unlabelled": True}
    outcome = trial(configure, dataclasses.replace(task, train=few), device, **settings)
    assert np.isfinite(outcome.test["nll"])
    if not name_weight:
        assert outcome.predictions.probabilities[:, 3].max() < 1 / (rows + 1)


@pytest.mark.parametrize("method", ["mlp", "dropout", "epinet", "ensemble"])
def test_networks_start_at_the_base_rates(configure, method):
    rare = with_several(160, share=0.08)
    untrained = {"method": method, "epochs": 1, "lr": 1e-9, "prior_scale": 0}
    assert trial(configure, rare, **untrained).predictions.probabilities.mean() < 0.2
    assert trial(configure, rare, **untrained, class_weight="balanced").predictions.probabilities.mean() > 0.3


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_probe_is_scikit_learns_regression_for_each_label(configure, task, class_weight):
    settings = {"method": "probe", "standardize": False, "class_weight": class_weight or "none"}
    [recipe] = configure(**QUICK | settings).inputs
    x, test = (models.encode(recipe, rows.texts) for rows in (task.train, task.test))
    regression = LogisticRegression(C=1, class_weight=class_weight, tol=1e-8, max_iter=1000)
    expected = [regression.fit(x, own).predict_proba(test)[:, 1] for own in task.train.labels.T]
    np.testing.assert_allclose(
        trial(configure, task, **settings).predictions.probabilities.T, expected, atol=5e-3
    )


@pytest.mark.parametrize("settings", [{"method": "probe"}, {"method": "mlp", "select_epoch": "best"}])
def test_thresholds_come_from_validation_rows_alone(configure, task, settings):
    outcome = trial(configure, task, **settings)
    thresholds = tuned_thresholds(
        "each", outcome.predicted["validation"].probabilities, task.validation.labels, None
    )
    np.testing.assert_array_equal(
        outcome.predictions.prediction, outcome.predictions.probabilities >= thresholds
    )
    flipped = dataclasses.replace(task, test=dataclasses.replace(task.test, labels=1 - task.test.labels))
    assert trial(configure, flipped, **settings).weights() == outcome.weights()


@pytest.mark.both_devices
@pytest.mark.parametrize("method", ["probe", "mlp", "epinet"])
def test_fused_trials_give_what_they_give_alone(configure, task, device, method):
    settings = QUICK | {"method": method, "epochs": 3, "class_weight": "balanced", "label_smoothing": 0.1}
    trials = [
        models.TrialSpec(configure(**settings | {"lr": lr, "penalty": 100 * lr}), task, 0)
        for lr in (0.01, 0.02)
    ]
    for spec, fused in zip(trials, models.run_trials(trials, device=device), strict=True):
        alone = models.run_trial(spec.config, task, seed=0, device=device)
        assert fused.fused == 2
        np.testing.assert_allclose(
            fused.predictions.probabilities, alone.predictions.probabilities, atol=1e-3
        )
        np.testing.assert_array_equal(fused.predictions.prediction, alone.predictions.prediction)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "probe", "acquire": "diverse_margin"},
        {"method": "epinet", "acquire": "bald", "on_top_of": "prototype", "unlabelled": True},
        {"method": "probe", "acquire": "entropy", "train": "lora", "epochs": 1},
    ],
)
def test_labels_can_be_acquired(configure, task, settings):
    outcome = trial(configure, task, acquire_labels=20, acquire_rounds=2, **settings)
    assert (outcome.labels_used, outcome.test["macro_f1"] > 0.7) == (180, True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "tara"}, "cannot give a row several"),
        ({"class_frequencies": "estimated"}, "one label to a row"),
    ],
)
def test_what_needs_one_label_is_refused(configure, settings, cause):
    with pytest.raises(models.ModelError, match=cause):
        configure(**settings, **SEVERAL)
