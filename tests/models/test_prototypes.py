"""`prototype`, `contrastive` and the heads on top of them, against formulas written out in NumPy."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import special
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize

import models
from models.methods import kernel, prototype
from models.methods.losses import contrastive
from models.train.batches import in_pairs
from tests import tiny
from tests.models.inside import fitted, in_the_library
from tests.models.test_contract import assert_survives_saving

CPU = torch.device("cpu")
NO_ROWS = models.Rows([], np.empty(0, np.int64))
QUICK = {"epochs": 2, "head_epochs": 2, "batch_size": 16, "lr": 1e-2, "eval_indices": 20, "encoder_lr": 3e-3}


def expected_logits(config, task):
    """The method as docs/methods.md states it, with whitening by an eigendecomposition."""
    values, [recipe] = config.values, config.inputs
    named = bool(values["name_weight"])
    texts = [[*task.train.texts, *task.labels.names * named], task.pool.texts, task.test.texts]
    rows, pool, test = (models.encode(recipe, own).reshape(len(own), -1, recipe.size) for own in texts)
    labels = np.append(task.train.labels, np.arange(4 * named))
    weights = np.append(np.ones(len(task.train.labels)), np.full(4 * named, values["name_weight"]))
    origin = (pool if values["unlabelled"] else rows)[:, 1:].mean(0)

    def vectors(x):
        last, nearness, others = normalize(x[:, 0].astype(float)), 1.0, normalize(pool[:, 0].astype(float))
        if values.get("neighbours"):
            around = others[np.argsort(-last @ others.T)[:, : values["neighbours"]]].mean(1)
            last, nearness = normalize(last + around), (last * normalize(around)).sum(1, keepdims=True)
        lower = [(0.4, 0.8)[view] * normalize(x[:, 1 + view] - origin[view]) for view in range(len(origin))]
        return np.hstack([last, *lower]), nearness

    v = vectors(rows)[0]
    means = np.stack([np.average(v[labels == c], 0, weights[labels == c]) for c in range(4)])
    within = np.cov((v - means[labels]).T, aweights=weights, bias=True)
    spectrum, axes = np.linalg.eigh(within / np.trace(within) * len(within))
    root = axes / np.sqrt((1 - values["shrinkage"]) * spectrum + values["shrinkage"])
    h, of_classes = (normalize((each - means.mean(0)) @ root) for each in (v, means))
    # Between unit vectors, exp(3 (a·b − 1)) is a Gaussian kernel.
    ridge = KernelRidge(alpha=0.1, kernel="rbf", gamma=1.5).fit(h, np.eye(4)[labels], weights.clip(max=1))

    def scores(x):
        own = normalize((vectors(x)[0] - means.mean(0)) @ root)
        weight = values["kernel_weight"]
        return own, (own @ of_classes.T + weight * ridge.predict(own)) / (1 + weight)

    for _ in range(2 * bool(values.get("unlabelled_weight"))):
        own, found = scores(pool)
        claimed = special.softmax(30 * found, axis=1).T @ own
        of_classes = normalize((np.eye(4)[labels].T * weights) @ h + values["unlabelled_weight"] * claimed)
    return 25 * vectors(test)[1] * scores(test)[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel_weight": 0},
        {},
        {"name_weight": 0, "shrinkage": 0.2, "kernel_weight": 3},
        {"layer_means": True, "name_weight": 0.2},
        {"unlabelled": True, "neighbours": 0},
        {"unlabelled": True, "neighbours": 2, "unlabelled_weight": 0},
        {"unlabelled": True, "neighbours": 2, "layer_means": True},
    ],
    ids=str,
)
def test_prototype_follows_its_formula(configure, run, task, settings):
    settings = {"family": "sentence", "method": "prototype", **settings}
    logits, found = expected_logits(configure(**settings), task), run(**settings).predictions
    np.testing.assert_allclose(found.probabilities, special.softmax(logits, axis=1), atol=2e-4)
    np.testing.assert_allclose(found.novelty, -logits.max(1), atol=2e-3)


def test_with_no_shots_it_is_the_names_alone(configure, run, task):
    words = tuple(tiny.CUES[name][:1] for name in task.labels.names)
    named = dataclasses.replace(task, train=NO_ROWS, labels=dataclasses.replace(task.labels, words=words))
    settings = {"family": "sentence", "method": "prototype", "kernel_weight": 0}
    [recipe] = configure(**settings).inputs
    names, test = (normalize(models.encode(recipe, own)) for own in ([w for [w] in words], task.test.texts))
    cosines = normalize(test - names.mean(0)) @ normalize(names - names.mean(0)).T
    outcome = run(task=named, **settings)
    np.testing.assert_allclose(
        outcome.predictions.probabilities, special.softmax(25 * cosines, axis=1), atol=1e-3
    )
    assert outcome.labels_used == 0
    with pytest.raises(models.ModelError, match="needs training rows"):
        run(task=named, name_weight=0, **settings)


def test_names_are_read_as_a_person_would_write_them():
    labels = models.Labels(("a", "b"), (("card_arrival", "GetWeather"), ("iOS", "_")), (), (), (0, 0))
    assert prototype.class_names(labels) == (["card arrival", "Get Weather", "iOS", "_"], [0, 0, 1, 1])


@pytest.mark.parametrize("unlabelled", [False, True])
def test_a_class_with_neither_rows_nor_a_name_is_never_predicted(run, task, unlabelled):
    kept = np.flatnonzero(task.train.labels != 2)
    train = models.Rows([task.train.texts[row] for row in kept], task.train.labels[kept])
    found = run(
        task=dataclasses.replace(task, train=train), method="prototype", name_weight=0, unlabelled=unlabelled
    )
    assert set(found.predictions.prediction) == {0, 1, 3}


def test_the_labels_of_unlabelled_texts_are_never_read(run, task):
    spoilt = dataclasses.replace(task, pool=models.Rows(task.pool.texts, np.zeros_like(task.pool.labels)))
    settings = {"method": "prototype", "unlabelled": True, "device": "cpu"}
    assert run(task=spoilt, **settings).test == run(**settings).test


def test_another_pool_is_not_taken_for_the_last_one(run, task):
    settings = {"method": "prototype", "unlabelled": True, "device": "cpu"}
    other = dataclasses.replace(task, pool=tiny.toy_task(seed=1).pool)
    first = run(task=other, **settings).test
    assert run(**settings).test != first == run(task=other, **settings).test


def test_a_small_pool_gives_few_neighbours(configure):
    config = configure(method="prototype", unlabelled=True)
    for rows, expected in ((4, 0), (15, 3), (60, 10)):
        model = fitted(config, tiny.toy_task(pool=rows))
        assert len(model.head.neighbours.count) == expected


def test_many_rows_are_fitted_on_some_anchors_of_every_class(monkeypatch):
    monkeypatch.setattr(kernel, "KERNEL_ANCHORS", 12)
    h = normalize(np.random.default_rng(0).normal(size=(50, 6)))
    targets = np.eye(3)[[0] * 45 + [1] * 4 + [2]]
    ridge = kernel.KernelRidge()
    ridge.solve(torch.tensor(h).float(), torch.tensor(targets).float(), torch.ones(50))
    anchors = h[sorted([*range(7), *range(45, 50)])]
    across, among = (np.exp(3 * (rows @ anchors.T - 1)) for rows in (h, anchors))
    expected = across @ np.linalg.solve(across.T @ across + 0.1 * among, across.T @ targets)
    np.testing.assert_allclose(ridge(torch.tensor(h).float()), expected, atol=1e-3)


def test_the_contrastive_loss_follows_its_formula():
    vectors, labels = np.random.default_rng(0).normal(size=(6, 5)), [0, 0, 0, 1, 1, 2]
    similar = np.exp(normalize(vectors) @ normalize(vectors).T / 0.2)
    by_row = [
        -np.mean([np.log(similar[i, p] / (similar[i].sum() - similar[i, i])) for p in partners])
        for i in range(6)
        if (partners := [p for p in range(6) if p != i and labels[p] == labels[i]])
    ]
    # The last row does not count, and in the second trial no row has a partner.
    both = (
        torch.tensor(np.r_[vectors, vectors[:1]]).expand(2, -1, -1),
        torch.tensor([[*labels, 0], [*range(6), 0]]),
    )
    losses = contrastive(*both, (torch.arange(7) < 6).expand(2, -1), torch.tensor([0.2, 1]))
    assert losses.tolist() == pytest.approx([np.mean(by_row), 0])


def test_rows_come_in_pairs_of_one_class():
    labels = np.repeat([0, 1, 3, 4], [6, 5, 1, 3])
    order = in_pairs(labels, np.random.default_rng(0))
    assert sorted(order) == list(range(15))
    assert (labels[order[:-1:2]] == labels[order[1::2]]).sum() == 3 + 2 + 1
    assert list(order) != list(in_pairs(labels, np.random.default_rng(1)))


@pytest.mark.parametrize("train", ["top", "lora", "all"])
def test_contrast_brings_the_texts_of_a_class_together(run, task, train):
    def separation(outcome):
        cosines, same = (
            outcome.predictions.h @ outcome.predictions.h.T,
            task.test.labels == task.test.labels[:, None],
        )
        return cosines[same].mean() - cosines[~same].mean()

    settings = {"family": "sentence", "shrinkage": 1}
    contrast = {"method": "contrastive", "train": train, **QUICK, "epochs": 8, **settings}
    trained = [run(seed=seed, **contrast) for seed in range(8)]
    assert all(own.curves[-1]["loss_contrastive"] < own.curves[0]["loss_contrastive"] for own in trained)
    assert np.mean(list(map(separation, trained))) > separation(run(method="prototype", **settings)) + 0.05


def test_an_encoder_that_does_not_move_leaves_contrastive_equal_to_prototype(run):
    settings = {"family": "mpnet", "unlabelled": True}
    still = run(method="contrastive", encoder_lr=1e-12, epochs=1, **settings)
    frozen = run(method="prototype", **settings)
    np.testing.assert_allclose(still.predictions.probabilities, frozen.predictions.probabilities, atol=5e-3)


@pytest.mark.parametrize(
    "settings", [{"method": "contrastive"}, {"method": "epinet", "on_top_of": "contrastive"}]
)
@pytest.mark.parametrize("select_epoch", ["last", "best"])
def test_a_resumed_contrast_equals_an_unbroken_one(run, settings, select_epoch):
    settings = {
        **QUICK,
        **settings,
        "epochs": 4,
        "select_epoch": select_epoch,
        "select_metric": "nll",
        "device": "cpu",
    }
    saved = []
    whole = run(hooks=models.Hooks(save_checkpoint=saved.append, checkpoint_seconds=0), **settings)
    resumed = run(hooks=models.Hooks(load_checkpoint=lambda: saved[1]), **settings)
    assert (resumed.test, resumed.curves) == (whole.test, whole.curves)


def test_the_best_epoch_keeps_its_own_prototypes(configure, run, task):
    settings = {**QUICK, "method": "contrastive", "epochs": 6, "encoder_lr": 0.03, "select_epoch": "best"}
    outcome = run(task=dataclasses.replace(task, test=task.validation), select_metric="accuracy", **settings)
    best = max(outcome.curves, key=lambda epoch: epoch["val_accuracy"])
    assert best["epoch"] < 6 and outcome.test["nll"] == pytest.approx(best["val_nll"], abs=1e-5)


@pytest.mark.parametrize("base", ["prototype", "contrastive"])
@pytest.mark.parametrize("method", ["epinet", "ensemble", "dropout"])
def test_an_epistemic_head_stands_on_top_of_either(configure, run, task, device, tmp_path, method, base):
    settings = {**QUICK, "unlabelled": True, "calibrate": "temperature"}
    on_top, alone = run(method=method, on_top_of=base, **settings), run(method=base, **settings)
    np.testing.assert_allclose(on_top.predictions.h, alone.predictions.h, atol=1e-5)
    assert on_top.test["accuracy"] >= alone.test["accuracy"] - 0.1 and on_top.predictions.epistemic.max() > 0
    assert_survives_saving(configure(method=method, on_top_of=base, **settings), task, device, tmp_path)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"method": "contrastive", "train": "head"}, "needs train: top, lora or all"),
        ({"method": "epinet", "on_top_of": "contrastive", "train": "head"}, "needs train: top, lora or all"),
        ({"method": "contrastive", "batch_size": 2}, "batch_size must be at least 4"),
        ({"method": "prototype", "novelty": "epistemic"}, "has only one"),
    ],
)
def test_what_makes_no_sense_is_refused(configure, settings, reason):
    with pytest.raises(models.ModelError, match=reason):
        configure(**settings)


@pytest.mark.parametrize("pooling", ["mean", "mask"])
def test_mpnet_learns_through_the_packed_pass_as_it_would_in_the_library(encoder, task, device, pooling):
    settings = {
        "encoder": encoder("mpnet", dropout=0.0),
        "method": "contrastive",
        "pooling": pooling,
        **QUICK,
    }
    config = models.resolve(settings)
    assert config.encoder.architecture.packed
    packed = models.run_trial(config, task, seed=0, device=device)
    config = dataclasses.replace(config, encoder=in_the_library(config.encoder))
    library = models.run_trial(config, task, seed=0, device=device)
    assert [e["loss"] for e in packed.curves] == pytest.approx([e["loss"] for e in library.curves], rel=1e-3)
