"""Each metric against an independent formula."""

import dataclasses

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from models.metrics.geometry import geometry
from models.metrics.joint import TAU, joint_score, pair_nll, partners, row_nlls
from models.metrics.scores import FORMULAS
from models.targets import ONE_CLASS, SEVERAL_LABELS


@pytest.mark.filterwarnings("ignore")
@given(seed=st.integers(0, 999), rows=st.integers(1, 60), classes=st.integers(2, 8), weighted=st.booleans())
def test_scores_equal_scikit_learns(seed, rows, classes, weighted):
    generator = np.random.default_rng(seed)
    p = generator.dirichlet(np.ones(classes), rows)
    labels = generator.integers(classes, size=rows)
    weights = generator.uniform(0.1, 5, rows) if weighted else np.ones(rows)
    scored = ONE_CLASS.scored(labels, p, weights)
    ours = {
        name: FORMULAS[name].of(scored) for name in filter(ONE_CLASS.has, FORMULAS) if name != "joint_nll"
    }
    log_p = torch.tensor(np.log(p[np.arange(rows), labels]))[None]
    ours["joint_nll"] = joint_score(*row_nlls(log_p, partners(rows), "dyadic").numpy().T, weights)
    given_as = {"sample_weight": weights, "labels": range(classes)}
    varies = np.ptp(labels) and np.ptp(p.argmax(1))
    expected = {
        "accuracy": metrics.accuracy_score(labels, p.argmax(1), sample_weight=weights),
        "macro_f1": metrics.f1_score(labels, p.argmax(1), average="macro", sample_weight=weights),
        "weighted_f1": metrics.f1_score(labels, p.argmax(1), average="weighted", sample_weight=weights),
        "micro_f1": metrics.f1_score(labels, p.argmax(1), average="micro", sample_weight=weights),
        # Of a constant it is 0, which scikit-learn can miss by rounding the weights' sums.
        "mcc": metrics.matthews_corrcoef(labels, p.argmax(1), sample_weight=weights) if varies else 0,
        "brier": metrics.brier_score_loss(labels, p, **given_as, scale_by_half=False),
        "nll": metrics.log_loss(labels, p, **given_as),
        "joint_nll": TAU * metrics.log_loss(labels, p, **given_as),
    }
    if len(set(labels)) == classes:
        ranked = p[:, 1] if classes == 2 else p
        expected["auroc"] = metrics.roc_auc_score(labels, ranked, multi_class="ovr", sample_weight=weights)
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-7)


def test_calibration_error_is_the_weighted_gap_in_each_bin():
    p = np.array([[0.9, 0.1], [0.9, 0.1], [0.45, 0.55], [0.0, 1.0]])
    assert FORMULAS["ece"].of(ONE_CLASS.scored(np.array([0, 1, 1, 1]), p)) == pytest.approx(
        0.5 * abs(0.5 - 0.9) + 0.25 * abs(1 - 0.55) + 0.25 * 0
    )


@pytest.mark.parametrize(("form", "kept"), [("dyadic", 0), ("both_rows", 1)])
def test_joint_nll_equals_brute_force_sampling(form, kept):
    generator = np.random.default_rng(0)
    log_p = np.log(generator.uniform(0.02, 1, (7, 2))) * [1, 3]
    draws = generator.integers(2, size=(100_000, TAU))
    draws[:, : 2 * kept] = [0, 1][: 2 * kept]
    sampled = -(scipy.special.logsumexp(log_p[:, draws].sum(2), axis=0) - np.log(7))
    first, second = torch.tensor(log_p).split(1, dim=1)
    assert float(pair_nll(first, second, form)) == pytest.approx(
        sampled.mean(), abs=4 * scipy.stats.sem(sampled)
    )


@pytest.mark.parametrize("form", ["dyadic", "both_rows"])
def test_indices_that_agree_score_as_a_plain_model(form):
    log_p = -torch.rand(1, 9, generator=torch.Generator().manual_seed(0))
    plain, many = (
        joint_score(*row_nlls(rows, partners(9), form).numpy().T, np.ones(9))
        for rows in (log_p, log_p.expand(5, -1))
    )
    assert many == pytest.approx(plain, rel=1e-5)


def test_the_rows_joint_nll_averages_to_the_metric(run):
    outcome = run(method="epinet", epochs=1)
    assert outcome.predictions.joint_nll.mean() == pytest.approx(outcome.test["joint_nll"], rel=1e-5)


@given(rows=st.integers(2, 200))
def test_every_row_is_the_partner_of_one_other(rows):
    assert sorted(partners(rows)) == list(range(rows))
    assert (partners(rows) != np.arange(rows)).all()


def test_a_weight_counts_as_that_many_copies_of_the_row(run, task):
    counts = np.arange(len(task.validation.labels)) % 3 + 1
    copies = dataclasses.replace(
        task.validation,
        texts=np.repeat(task.validation.texts, counts).tolist(),
        labels=np.repeat(task.validation.labels, counts),
    )
    weighted = dataclasses.replace(task.validation, weights=counts.astype(float))
    one, other, plain = (
        run(method="zero_shot", task=dataclasses.replace(task, validation=rows)).validation
        for rows in (weighted, copies, task.validation)
    )
    # A heavy row is one step of the risk curve, where its copies are several.
    assert one.pop("aurc") == pytest.approx(other.pop("aurc"), abs=0.02)
    assert one == pytest.approx(other, rel=1e-5)
    assert one["nll"] != pytest.approx(plain["nll"])


@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
def test_geometry_equals_a_direct_computation(shape):
    h = np.random.default_rng(0).normal(size=shape) + 2
    singular = np.linalg.svd(h, compute_uv=False)
    singular /= singular.mean()
    assert geometry(torch.tensor(h)) == pytest.approx(
        {
            "mean_cosine": metrics.pairwise.cosine_similarity(h)[np.triu_indices(len(h), 1)].mean(),
            "singular_median": np.median(singular),
            "singular_variance": singular.var(),
            "singular_skewness": scipy.stats.skew(singular),
        }
    )


@pytest.mark.parametrize("h", [torch.zeros(5, 4), torch.ones(5, 4), torch.ones(1, 4), torch.eye(4)])
def test_geometry_is_finite_for_collapsed_vectors(h):
    assert np.isfinite(list(geometry(h).values())).all()


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("confidence", [0.1, 1, 4])
def test_the_scaled_nll_is_the_least_at_any_temperature_however_sure_the_model_is(several, confidence):
    generator = np.random.default_rng(0)
    marks = (generator.random((80, 4)) < 0.3) * 1 if several else np.eye(4, dtype=int)[np.arange(80) % 4]
    logits, weights = 2 * marks - 1 + generator.normal(size=marks.shape), generator.uniform(0.5, 2, 80)
    squash = scipy.special.expit if several else lambda x: scipy.special.softmax(x, axis=1)

    def nll(power):
        p = squash(power * logits)
        pairs = zip(marks.T, p.T, strict=True) if several else [(marks.argmax(1), p)]
        return sum(metrics.log_loss(*pair, sample_weight=weights) for pair in pairs)

    target, labels = (SEVERAL_LABELS, marks) if several else (ONE_CLASS, marks.argmax(1))
    found = FORMULAS["scaled_nll"].of(target.scored(labels, squash(confidence * logits), weights))
    assert found == pytest.approx(scipy.optimize.minimize_scalar(nll, bounds=(0.1, 10)).fun, rel=1e-3)
