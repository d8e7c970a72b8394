"""The interval over the rows, which calls each metric's own formula."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from models.metrics import jackknife
from models.metrics.declared import TUNABLE
from models.metrics.jackknife import influence, without_each_row
from models.metrics.scores import FORMULAS
from models.targets import ONE_CLASS, SEVERAL_LABELS
from models.targets.one import known_and_unknown
from search.store.predictions import Answers
from tests.synthetic import metrics_of, prediction_table

OF_CLASSES = set(filter(ONE_CLASS.has, FORMULAS))


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, rows, p=[0.5, 0.3, 0.1, 0.1])
    return labels, softmax(
        1.2 * np.eye(6)[labels] + 2 * rng.normal(size=(rows, 6)) * [1, 1, 1, 1, 0.5, 0], axis=1
    )


def sample_of_several(rows):
    rng = np.random.default_rng(0)
    labels = (rng.random((rows, 4)) < [0.5, 0.3, 0.1, 0]).astype(np.int64)
    return labels, expit(2 * labels - 1 + rng.normal(size=labels.shape))


def test_every_score_has_a_formula():
    assert set(FORMULAS) == set(TUNABLE)


@pytest.mark.parametrize("metric", sorted(OF_CLASSES - {"joint_nll", "ood_auroc", "scaled_nll"}))
@pytest.mark.parametrize("rows", [9, 60])
@pytest.mark.parametrize(("target", "draw"), [(ONE_CLASS, sample), (SEVERAL_LABELS, sample_of_several)])
def test_one_pass_equals_scoring_again_without_each_row(monkeypatch, metric, rows, target, draw):
    monkeypatch.setattr(jackknife, "_NUMBERS_AT_ONCE", 50)
    labels, probabilities = draw(rows)
    expected = [
        FORMULAS[metric].of(target.scored(np.delete(labels, row, 0), np.delete(probabilities, row, 0)))
        for row in range(rows)
    ]
    found = influence(FORMULAS[metric], target.scored(labels, probabilities))
    np.testing.assert_allclose(found, (np.mean(expected) - expected) * np.sqrt((rows - 1) / rows), atol=1e-6)


def test_the_scaled_nll_keeps_its_temperature_which_hardly_changes_its_error():
    formula, (labels, probabilities) = FORMULAS["scaled_nll"], sample(200)
    again = [
        formula.of(ONE_CLASS.scored(np.delete(labels, row), np.delete(probabilities, row, 0)))
        for row in range(200)
    ]
    found = influence(formula, ONE_CLASS.scored(labels, probabilities))
    assert np.linalg.norm(found) == pytest.approx(np.std(again) * 199**0.5, rel=0.02)


@pytest.mark.parametrize("metric", ["accuracy", "weighted_f1", "nll", "aurc"])
def test_copies_of_the_rows_tell_nothing_new_if_they_are_known_as_such(metric):
    labels, probabilities = sample(90)
    groups = np.arange(360) % 90
    once, copied = (
        ONE_CLASS.scored(labels, probabilities),
        ONE_CLASS.scored(labels[groups], probabilities[groups]),
    )
    error = np.linalg.norm(influence(FORMULAS[metric], once))
    assert np.linalg.norm(influence(FORMULAS[metric], copied, groups)) == pytest.approx(error, rel=0.05)
    assert np.linalg.norm(influence(FORMULAS[metric], copied)) == pytest.approx(error / 2, rel=0.2)


def test_ood_auroc_leaves_out_known_and_unknown_rows_alike():
    is_unknown = np.arange(17) >= 12
    novelty = np.random.default_rng(0).integers(6, size=17) + is_unknown * 1.0
    expected = [roc_auc_score(np.delete(is_unknown, row), np.delete(novelty, row)) for row in range(17)]
    found = without_each_row(FORMULAS["ood_auroc"], known_and_unknown(novelty[:12], novelty[12:]))
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    "metric", ["accuracy", "macro_f1", "weighted_f1", "nll", "brier", "joint_nll", "aurc"]
)
def test_the_standard_error_agrees_with_scipys_bootstrap(metric):
    labels, probabilities = sample(600)
    expected = stats.bootstrap(
        (np.arange(600),),
        lambda rows: metrics_of(labels[rows], probabilities[rows])[metric],
        n_resamples=500,
        method="percentile",
        random_state=0,
    ).standard_error
    found = np.linalg.norm(
        influence(FORMULAS[metric], Answers(prediction_table(labels, probabilities)).scored())
    )
    # An error from 100 groups is itself uncertain by 7%.
    assert found == pytest.approx(expected, rel=0.1 if FORMULAS[metric].is_of_sums else 0.2)
