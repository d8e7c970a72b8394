"""Active learning: which rows of the pool get a label."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import stats

import models
from models.train.acquisition import varied
from models.train.active import acquire
from tests import tiny
from tests.models.inside import fitted, logits_on

CPU = torch.device("cpu")
QUICK = {"method": "ensemble", "members": 4, "epochs": 3, "lr": 1e-2}


@pytest.fixture(scope="module")
def few():
    """Two labels a class, and a pool whose texts are all different."""
    task = tiny.toy_task(train=2)
    assert len(set(task.pool.texts)) == len(task.pool.texts)
    return task


def acquired(config, task, seed=0):
    """Positions in the pool, in the order of their choice."""
    grown, start = acquire([models.TrialSpec(config, task, seed)], CPU)[0].task.train, len(task.train.texts)
    positions = [task.pool.texts.index(text) for text in grown.texts[start:]]
    assert grown.texts[:start] == task.train.texts
    assert np.array_equal(grown.labels, [*task.train.labels, *task.pool.labels[positions]])
    return positions


FORMULAS = {
    "entropy": lambda p: stats.entropy(p.mean(0), axis=1),
    "margin": lambda p: 1 - np.diff(np.sort(p.mean(0))[:, -2:])[:, 0],
    "bald": lambda p: stats.entropy(p, p.mean(0), axis=2).mean(0),
    "variance": lambda p: p.var(0).sum(1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_round_labels_the_rows_that_score_highest_by_the_formula(configure, few, name):
    config = configure(**QUICK, acquire=name, acquire_labels=5, acquire_rounds=1)
    model = fitted(config, few)
    expected = FORMULAS[name](logits_on(model, few.pool).softmax(2).numpy())
    answers = models.Predictor(model, {}).predict(few.pool.texts)
    np.testing.assert_allclose(models.acquisition_scores(answers, name), expected, atol=1e-5)
    assert acquired(config, few) == list(np.argsort(-expected)[:5])


@pytest.mark.parametrize("name", models.ACQUISITIONS)
def test_it_spends_exactly_its_budget_on_different_rows(configure, run, few, name):
    settings = {**QUICK, "acquire": name, "acquire_labels": 7, "acquire_rounds": 3}
    assert len(set(acquired(configure(**settings), few))) == 7
    assert run(task=few, **settings).labels_used == 8 + 7


def test_labels_that_are_not_acquired_are_never_read(configure, run, few):
    settings = {**QUICK, "acquire": "bald", "acquire_labels": 6, "acquire_rounds": 3}
    chosen = acquired(configure(**settings), few)
    labels = (few.pool.labels + 1) % 4
    labels[chosen] = few.pool.labels[chosen]
    spoilt = dataclasses.replace(few, pool=dataclasses.replace(few.pool, labels=labels))
    assert run(task=spoilt, device="cpu", **settings).test == run(task=few, device="cpu", **settings).test


def test_random_rows_depend_on_the_seed_and_not_on_the_method(configure, few):
    probe, mlp = (configure(method=method, acquire="random", acquire_labels=6) for method in ("probe", "mlp"))
    assert acquired(probe, few) == acquired(mlp, few) != acquired(probe, few, seed=1)


def test_a_small_pool_gives_all_that_it_has(run, few):
    assert run(task=few, acquire="margin", acquire_labels=100, acquire_rounds=2).labels_used == 8 + 40


def test_rows_are_acquired_while_the_encoder_learns(configure, few):
    config = configure(**QUICK, train="top", acquire="bald", acquire_labels=4, acquire_rounds=2)
    assert len(set(acquired(config, few))) == 4


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"method": "mlp", "acquire": "bald"}, "has only one"),
        ({"acquire": "margin", "acquire_labels": 11, "pool_size": 10}, "pool_size is only 10"),
    ],
)
def test_what_cannot_be_acquired_is_refused(configure, settings, reason):
    with pytest.raises(models.ModelError, match=reason):
        configure(**settings)


def test_varied_rows_are_one_from_each_cluster_and_the_most_central():
    centres = 5 * np.eye(3, 4)
    offsets = np.array([[0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, -1]])
    assert list(varied((centres[:, None] + offsets).reshape(9, 4), 3)) == [1, 4, 7]


def test_repeated_vectors_still_give_different_rows():
    assert len(set(varied(np.repeat(np.eye(2), 5, axis=0), 4))) == 4


def test_diverse_margin_spreads_over_the_rows_of_least_margin(configure, few):
    config = configure(method="prototype", acquire="diverse_margin", acquire_labels=3, acquire_rounds=1)
    model = fitted(config, few)
    p = models.Predictor(model, {}).predict(few.pool.texts).probabilities
    by_margin, chosen = list(np.argsort(-FORMULAS["margin"](p[None]))), acquired(config, few)
    assert set(chosen) <= set(by_margin[:24]) and set(chosen) != set(by_margin[:3])


@pytest.mark.parametrize(
    "settings",
    [{"method": "probe"}, {"method": "prototype"}, {"method": "contrastive", "epochs": 1}, QUICK],
    ids=str,
)
@pytest.mark.parametrize("name", ["random", "margin", "diverse_margin"])
def test_it_can_start_from_no_labels(run, few, settings, name):
    empty = dataclasses.replace(few, train=models.Rows([], np.empty(0, np.int64)))
    assert run(task=empty, acquire=name, acquire_labels=12, acquire_rounds=2, **settings).labels_used == 12


def test_the_first_rows_are_spread_over_the_kinds_of_text(configure, few):
    config = configure(method="probe", acquire="margin", acquire_labels=4, acquire_rounds=1)
    noise = np.random.default_rng(0).normal(size=(40, 32))
    features = {config.recipes[0].key: (100 * np.eye(32)[few.pool.labels] + noise).astype(np.float32)}
    empty = models.Rows([], np.empty(0, np.int64))
    task = dataclasses.replace(few, train=empty, pool=dataclasses.replace(few.pool, features=features))
    for seed in range(3):
        assert sorted(few.pool.labels[acquired(config, task, seed)]) == [0, 1, 2, 3]
