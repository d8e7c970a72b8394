import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from scipy.special import softmax
from search.comparison.jackknife import LEAVE_ONE_OUT, Answers, influence
from sklearn.metrics import roc_auc_score

from models.metrics.declared import TUNABLE
from models.metrics.scores import label_scores
from tests.synthetic import metrics_of, prediction_table


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, rows, p=[0.5, 0.3, 0.1, 0.1])
    return labels, softmax(
        1.2 * np.eye(6)[labels] + 2 * rng.normal(size=(rows, 6)) * [1, 1, 1, 1, 0.5, 0], axis=1
    )


def test_every_score_has_a_second_interval():
    assert set(LEAVE_ONE_OUT) == set(TUNABLE)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "weighted_f1", "brier", "ece", "aurc"])
@pytest.mark.parametrize("rows", [9, 60])
def test_closed_forms_equal_scoring_again_without_each_row(metric, rows):
    labels, probabilities = sample(rows)
    weights = np.full(rows - 1, 1 / (rows - 1))
    expected = [
        label_scores(np.delete(probabilities, row, 0), np.delete(labels, row), weights)[metric]
        for row in range(rows)
    ]
    found = LEAVE_ONE_OUT[metric].scores(Answers(prediction_table(labels, probabilities)))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_ood_auroc_leaves_out_known_and_unknown_rows_alike():
    labels = np.array([0] * 12 + [-1] * 5)
    novelty = np.random.default_rng(0).integers(6, size=17) - labels * 1.0
    expected = [roc_auc_score(np.delete(labels, row) < 0, np.delete(novelty, row)) for row in range(17)]
    found = LEAVE_ONE_OUT["ood_auroc"].scores(Answers.of(pa.table({"label": labels, "novelty": novelty})))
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
    found = np.linalg.norm(influence(metric, Answers(prediction_table(labels, probabilities))))
    assert found == pytest.approx(expected, rel=0.1)
