"""`aurc`, and `ood_auroc` with the novelty that it ranks by."""

import dataclasses
from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import models
from models.metrics.scores import FORMULAS
from models.targets import ONE_CLASS
from models.targets.one import known_and_unknown
from tests.models.inside import fitted, logits_on


def aurc(confidence, wrong, weights):
    rows = ONE_CLASS.scored(wrong.astype(np.int64), confidence[..., None], weights)
    return FORMULAS["aurc"].of(rows)


def plain_aurc(wrong_by_confidence):
    return np.mean([np.mean(wrong_by_confidence[:count]) for count in range(1, len(wrong_by_confidence) + 1)])


def test_aurc_is_the_mean_error_of_the_most_confident_rows_for_each_trial():
    rng = np.random.default_rng(0)
    confidence, wrong = rng.random((3, 40)), rng.random((3, 40)) < 0.3
    expected = [plain_aurc(errors[np.argsort(-own)]) for own, errors in zip(confidence, wrong, strict=True)]
    np.testing.assert_allclose(aurc(confidence, wrong, np.full((3, 40), 1 / 40)), expected)


def test_rows_of_equal_confidence_count_as_in_a_random_order():
    expected = np.mean([plain_aurc([False, *tied, True]) for tied in permutations([True, False, False])])
    found = aurc(np.array([0.9, 0.5, 0.5, 0.5, 0.1]), np.array([0, 1, 0, 0, 1], bool), np.full(5, 0.2))
    assert found == pytest.approx(expected)


def test_ood_auroc_equals_scikit_learns_with_ties_and_weights():
    rng = np.random.default_rng(0)
    known, unknown, weights = rng.integers(8, size=30) * 1.0, rng.integers(3, 10, 12) * 1.0, rng.random(42)
    expected = roc_auc_score([0] * 30 + [1] * 12, [*known, *unknown], sample_weight=weights)
    assert FORMULAS["ood_auroc"].of(
        known_and_unknown(known, unknown, weights[:30], weights[30:])
    ) == pytest.approx(expected)


@pytest.fixture(scope="module")
def open_task(task):
    def rows(*texts):
        return models.Rows(texts, np.zeros(len(texts), np.int64))

    return dataclasses.replace(
        task,
        unknown_validation=rows("card arrival", "this is it", "linking the card"),
        unknown_test=rows("about a card", "It is linking", "arrival day", "this card was so very"),
    )


NOVELTIES = {
    "entropy": lambda logits: stats.entropy(logits.softmax(2).mean(0), axis=1),
    "epistemic": lambda logits: stats.entropy(logits.softmax(2), logits.softmax(2).mean(0), axis=2).mean(0),
    "max_logit": lambda logits: -logits.mean(0).amax(1).numpy(),
}


@pytest.mark.parametrize(
    ("settings", "novelty"),
    [
        ({"method": "probe"}, "entropy"),
        ({"method": "prototype"}, "max_logit"),
        ({"method": "ensemble"}, "epistemic"),
        ({"method": "ensemble", "novelty": "entropy"}, "entropy"),
        ({"method": "epinet", "novelty": "max_logit", "eval_indices": 30}, "max_logit"),
    ],
    ids=str,
)
def test_unknown_rows_are_ranked_by_the_stated_novelty(configure, run, open_task, settings, novelty):
    settings = {"epochs": 2, **settings}
    model = fitted(configure(**settings), open_task)
    outcome = run(task=open_task, **settings)
    for split in ("validation", "test"):
        parts = getattr(open_task, split), getattr(open_task, f"unknown_{split}")
        known, unknown = (NOVELTIES[novelty](logits_on(model, rows)) for rows in parts)
        expected = roc_auc_score([0] * len(known) + [1] * len(unknown), [*known, *unknown])
        assert getattr(outcome, split)["ood_auroc"] == pytest.approx(expected)
    np.testing.assert_allclose(outcome.predictions.novelty, known, atol=1e-3)
    np.testing.assert_allclose(outcome.predicted["unknown_test"].novelty, unknown, atol=1e-3)


def test_unknown_rows_change_no_other_score(run, open_task):
    settings = {"method": "epinet", "epochs": 2, "calibrate": "temperature", "device": "cpu"}
    closed, opened = run(**settings), run(task=open_task, **settings)
    assert opened.test == closed.test | {"ood_auroc": opened.test["ood_auroc"]} != closed.test


def test_an_epoch_can_be_chosen_by_ood_auroc(run, open_task):
    outcome = run(task=open_task, method="mlp", epochs=5, select_epoch="best", select_metric="ood_auroc")
    assert outcome.validation["ood_auroc"] == max(epoch["val_ood_auroc"] for epoch in outcome.curves)


def test_while_an_encoder_learns_under_an_epinet_its_prototypes_tell_the_unknown(run, open_task):
    settings = {"task": open_task, "epochs": 2, "score_epochs": True, "eval_indices": 10}
    on_top = run(method="epinet", on_top_of="contrastive", head_epochs=1, **settings)
    plain = run(method="contrastive", **settings)
    # A GPU's order of sums moves these by 5e-6. An epinet that is wrongly left in moves them by 0.1.
    assert on_top.curves == [pytest.approx(epoch, abs=1e-4) for epoch in plain.curves]


def test_fused_trials_score_unknown_rows_as_they_would_alone(configure, open_task):
    config = configure(method="mlp", epochs=2)
    fused = models.run_trials([models.TrialSpec(config, open_task, seed) for seed in range(3)])
    for seed, found in enumerate(fused):
        alone = models.run_trial(config, open_task, seed=seed)
        assert found.fused == 3 and found.test == alone.test
        assert np.array_equal(
            found.predicted["unknown_test"].novelty, alone.predicted["unknown_test"].novelty
        )
