"""Fused trials against the same trials alone."""

import dataclasses
import traceback

import numpy as np
import pytest
import safetensors.torch
import torch

import models
from models import products
from models.methods.mlp import Mlp
from models.train.stack import Stack
from models.types import OUT_OF_MEMORY
from tests import tiny
from tests.models.fusing import alone, assert_alike, assert_fused_as_alone, toy_trial

pytestmark = pytest.mark.both_devices

QUICK = {"epochs": 2, "batch_size": 20, "eval_indices": 20, "directions": 8, "precision": "fp32"}
# Each trial of a group gets one of these. A method ignores those that it does not read.
DIFFERENCES = [
    {"lr": 3e-3, "penalty": 3.0},
    {
        "lr": 1e-3,
        "encoder_lr": 1e-3,
        "weight_decay": 0.5,
        "init": "xavier",
        "orth_weight": 0.3,
        "index_size": 7,
    },
    {"without": ["metric", "l2"], "max_grad_norm": 0.05, "schedule": "cosine", "prior_scale": 0.5},
    {"without": ["orth", "ratio"], "metric_scale": 2.0, "label_smoothing": 0.2, "blend_weight": 0.4},
    {"init": "orthogonal", "metric_weight": 3.0, "warmup": 0.5, "lora_alpha": 40.0, "penalty": 1000.0},
]


@pytest.fixture
def group(configure):
    """Trials that differ in their seeds, their rows and these settings."""

    def build(differences=DIFFERENCES, **shared):
        return [
            toy_trial(configure(**QUICK | shared | own), place % 3, place)
            for place, own in enumerate(differences)
        ]

    return build


@pytest.mark.parametrize("method", [name for name, each in tiny.HEADS.items() if each.base == "none"])
def test_each_method_gives_fused_what_it_gives_alone(group, device, method):
    assert_fused_as_alone(group(method=method), device)


@pytest.mark.parametrize(
    "shared",
    [
        {"method": "tara_tml", "ratio_form": "exact", "tara_form": "paper", "decoder": "mlp"},
        {
            "method": "tara_tml",
            "prompt": "ptr",
            "verbalizer": "kpt",
            "template": ["{text} {mask}", "{mask} {text}"],
        },
        {"method": "epinet", "epinet_form": "concat", "select_epoch": "best", "eval_indices": 150},
        {"method": "blend", "class_frequencies": "estimated", "layer_means": True},
        {"method": "ensemble", "acquire": "bald", "acquire_labels": 6, "acquire_rounds": 2},
        {"method": "probe", "acquire": "random", "acquire_labels": 6},
    ],
    ids=str,
)
def test_so_do_the_methods_other_forms(group, device, shared):
    assert_fused_as_alone(group(**shared), device)


@pytest.mark.parametrize(
    "shared",
    [
        {"method": "tara_tml", "train": "lora"},
        {"method": "dropout", "train": "lora", "head_first": True, "head_epochs": 1, "micro_batch_size": 12},
        {"method": "probe", "train": "lora"},
        {"method": "prompt", "prompt": "soft"},
        {"method": "blend", "prompt": "p_tuning", "train": "lora"},
        {"method": "epinet", "train": "lora", "family": "mpnet"},
        {"method": "mlp", "train": "lora", "family": "modernbert"},
        *({"method": "mlp", "train": "all", "family": family} for family in tiny.FAMILIES),
        {"method": "tara_tml", "train": "all", "prompt": "p_tuning", "ratio_form": "exact"},
        {"method": "probe", "train": "all", "micro_batch_size": 12, "select_epoch": "best"},
        {"method": "prompt", "train": "top", "top_layers": 1},
        {"method": "prompt", "train": "top", "top_layers": 1, "prompt": "soft", "family": "mpnet"},
        {"method": "contrastive", "family": "mpnet", "batch_size": 6},
        {"method": "epinet", "on_top_of": "contrastive", "train": "lora", "head_epochs": 1, "batch_size": 6},
    ],
    ids=str,
)
def test_trials_that_run_the_encoder_give_fused_what_they_give_alone(group, device, shared):
    assert_fused_as_alone(group(DIFFERENCES[1:4], epochs=1, **shared), device)


@pytest.mark.skipif(not products.HAS_ONEDNN, reason="needs torch with MKL and oneDNN")
@pytest.mark.parametrize("train", ["lora", "all"])
def test_layers_large_enough_for_the_quick_products_of_amd_are_fused_too(group, device, monkeypatch, train):
    monkeypatch.setattr(products, "IS_AMD", True)
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 0)
    assert_fused_as_alone(group(DIFFERENCES[:2], method="prompt", train=train, epochs=1), device)


def test_methods_that_share_a_head_are_fused_and_other_shapes_are_not(group, device):
    kinds = [{"method": name} for name in ("tara", "tml", "tara_tml", "proxy_nca", "mlp", "mlp")]
    trials = group(
        [
            *kinds,
            {"method": "mlp", "hidden_size": 7},
            *[{"method": "mlp", "train": "top", "family": "modernbert"}] * 2,
        ]
    )
    fused = models.run_trials(trials, device=device)
    assert [each.fused for each in fused] == [3, 3, 3, 1, 2, 2, 1, 1, 1]
    for trial, outcome in zip(trials, fused, strict=True):
        assert_alike(outcome, alone(trial, device))


@pytest.mark.parametrize(
    "shared",
    [{}, {"epinet_form": "concat"}, {"train": "all"}, {"select_epoch": "best", "max_grad_norm": 0.05}],
    ids=str,
)
def test_epinets_of_different_index_sizes_fuse_and_keep_their_own_sizes(group, device, tmp_path, shared):
    sizes = [{"index_size": 3}, {"index_size": 100, "epochs": 1}, {"index_size": 1}, {"index_size": 30}]
    trials = group(sizes, method="epinet", **shared)
    for size, trial, outcome in zip(sizes, trials, assert_fused_as_alone(trials, device), strict=True):
        assert safetensors.torch.load(outcome.weights())["head.indices"].shape == (20, size["index_size"])
        folder = tmp_path / str(size["index_size"])
        models.save_model(folder, trial.config, trial.task.labels, outcome.weights(), {})
        answers = models.load_model(folder, device).predict(trial.task.test.texts)
        np.testing.assert_allclose(answers.probabilities, outcome.predictions.probabilities, atol=1e-5)


def test_a_small_index_is_not_padded_to_a_huge_one(group, device):
    trials = group([{"index_size": size} for size in (1, 128, 129)], method="epinet")
    assert [outcome.fused for outcome in models.run_trials(trials, device=device)] == [2, 2, 1]


@pytest.mark.parametrize("train", ["head", "all"])
def test_a_fused_trials_weights_are_its_own(group, device, tmp_path, train):
    trials = group(method="tara_tml", train=train)
    for place, outcome in enumerate(models.run_trials(trials, device=device)):
        trial, folder = trials[place], tmp_path / str(place)
        assert ("head.anchors.points" in safetensors.torch.load(outcome.weights())) == (place != 2)
        models.save_model(folder, trial.config, trial.task.labels, outcome.weights(), {})
        answers = models.load_model(folder, device).predict(trial.task.test.texts)
        np.testing.assert_allclose(answers.probabilities, outcome.predictions.probabilities, atol=1e-5)


@pytest.mark.parametrize("train", ["head", "lora", "top", "all"])
def test_one_that_diverges_is_pruned_or_ends_early_leaves_the_others_untouched(group, device, train):
    shared = {"train": train, "batch_size": 24}
    # The first has every part, and the third and fourth each lack one that the other has.
    differences = [{"lr": 1e30, "encoder_lr": 1e30}, {"epochs": 4}, *DIFFERENCES[2:4], {"epochs": 1}]
    trials = group(differences, method="tara_tml", **{"epochs": 3, **shared})
    trials[1] = dataclasses.replace(trials[1], hooks=models.Hooks(lambda epoch, scores: epoch == 2))
    diverged, *others = models.run_trials(trials, device=device)
    assert isinstance(diverged, models.DivergedError)
    assert [(each.fused, each.epochs_run, each.pruned) for each in others] == [
        (5, 2, True),
        (5, 3, False),
        (5, 3, False),
        (5, 1, False),
    ]
    for trial, outcome in zip(trials[1:], others, strict=True):
        assert_alike(outcome, alone(trial, device))


def test_each_whole_encoder_keeps_its_own_best_epoch(group, device):
    rates = [{"encoder_lr": rate} for rate in (1e-3, 3e-3, 1e-4)]
    trials = group(rates, method="mlp", train="all", epochs=3, select_epoch="best", select_metric="nll")
    wrong = dataclasses.replace(trials[1].task.validation, labels=(trials[1].task.validation.labels + 1) % 4)
    trials[1] = dataclasses.replace(trials[1], task=dataclasses.replace(trials[1].task, validation=wrong))
    fused = assert_fused_as_alone(trials, device)
    curves = [[epoch["val_nll"] for epoch in outcome.curves] for outcome in fused]
    assert list(np.argmin(curves, 1)) == [2, 0, 2]
    assert [outcome.validation["nll"] for outcome in fused] == pytest.approx(np.min(curves, 1), abs=1e-5)


@pytest.mark.parametrize("train", ["head", "all"])
def test_trials_fuse_whatever_their_templates_and_numbers_of_scored_rows(configure, device, train):
    templates = "{text} {mask}", "{mask} it {text}", "{text} is {mask}"
    trials = [
        models.TrialSpec(
            configure(**QUICK, method="epinet", train=train, pooling="mask", template=template),
            tiny.toy_task(others=others, seed=seed),
            seed,
        )
        for seed, (others, template) in enumerate(zip((3, 4, 3), templates, strict=True))
    ]
    assert_fused_as_alone(trials, device)


def test_sentence_modules_and_pairs_learn_fused_as_alone(tmp_path, device):
    folder = tiny.add_dense(tiny.build_encoder(tmp_path, "sentence"), np.eye(20, 32))
    config = models.resolve(
        {**QUICK, "encoder": str(folder), "method": "mlp", "train": "all", "data.pair": True}
    )

    def paired(seed):
        rows = tiny.toy_task(seed=seed).train
        return dataclasses.replace(rows, texts=list(map(models.pair, rows.texts, rows.texts[::-1])))

    trials = [models.TrialSpec(config, models.Task(tiny.LABELS, *[paired(n)] * 3), n) for n in range(2)]
    weights = safetensors.torch.load(assert_fused_as_alone(trials, device)[0].weights())
    assert "reader.network.second_segment" in weights
    assert not torch.equal(weights["reader.sentence.steps.0.linear.weight"], torch.eye(20, 32))


def test_a_heads_forward_is_at_most_six_of_our_frames_from_run_trials(group, device, monkeypatch):
    depths, forward = [], Mlp.forward

    def noting(head, x):
        ours = [frame for frame in traceback.extract_stack() if frame.filename.startswith(models.__path__[0])]
        depths.extend([len(ours)] * head.training)
        return forward(head, x)

    monkeypatch.setattr(Mlp, "forward", noting)
    models.run_trials(group(method="mlp"), device=device)
    assert 0 < max(depths) <= 6


def test_one_that_cannot_start_fails_alone(group, device):
    trials = group(DIFFERENCES[:3], method="mlp")
    key = trials[1].config.recipes[0].key
    train = dataclasses.replace(trials[1].task.train, features={key: np.zeros((2, 2), np.float32)})
    trials[1] = dataclasses.replace(trials[1], task=dataclasses.replace(trials[1].task, train=train))
    first, failed, last = models.run_trials(trials, device=device)
    assert "features of shape (2, 2)" in str(failed)
    assert_alike(first, alone(trials[0], device))
    assert last.split_because == ""


@pytest.mark.parametrize("resumed_from", [(0, 0, 0), (0, 1, None)], ids=["alike", "apart"])
@pytest.mark.parametrize(("method", "train"), [("tara_tml", "head"), ("tara_tml", "all"), ("epinet", "head")])
def test_checkpoints_of_fused_trials_resume_alone_or_in_any_company(
    group, device, resumed_from, method, train
):
    trials, saved = group(DIFFERENCES[1:4], method=method, epochs=3, train=train), [[], [], []]
    saving = [models.Hooks(save_checkpoint=own.append, checkpoint_seconds=0) for own in saved]
    hooked = [dataclasses.replace(trial, hooks=hooks) for trial, hooks in zip(trials, saving, strict=True)]
    unbroken = models.run_trials(hooked, device=device)
    loading = [
        models.Hooks(load_checkpoint=None if place is None else lambda content=own[place]: content)
        for own, place in zip(saved, resumed_from, strict=True)
    ]
    resumed = [dataclasses.replace(trial, hooks=hooks) for trial, hooks in zip(trials, loading, strict=True)]
    for outcome, expected in zip(assert_fused_as_alone(resumed, device), unbroken, strict=True):
        assert_alike(outcome, expected)


def test_a_group_that_does_not_fit_in_memory_is_halved(group, device, monkeypatch):
    trials = group(method="mlp")
    roomy, call = models.run_trials(trials, device=device), Stack.call

    def cramped(stack, *arguments, **options):
        if len(stack) > 2:
            raise torch.OutOfMemoryError
        return call(stack, *arguments, **options)

    monkeypatch.setattr(Stack, "call", cramped)
    halved = models.run_trials(trials, device=device)
    assert [(each.fused, each.split_because) for each in halved] == [
        (size, OUT_OF_MEMORY) for size in (2, 2, 1, 2, 2)
    ]
    for outcome, expected in zip(halved, roomy, strict=True):
        assert_alike(outcome, expected)
