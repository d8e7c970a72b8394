"""What every head promises. A newly declared one is tested here with no edit."""

import dataclasses
import json
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy import stats

import models
from models.encoders.loading import load_pretrained
from models.settings.common import POOL_SIZE, SHARED
from models.targets import ONE_CLASS
from models.train.member import Member
from search.planning.work import work_of_a_head
from tests import tiny
from tests.models.inside import fitted
from tests.tiny import HEADS

EVERY = list(HEADS)
LEARNING = [name for name, method in HEADS.items() if method.fit != "none"]
CLOZE = [name for name in LEARNING if models.METHODS[name].cloze]
QUICK = {"epochs": 2, "batch_size": 16, "lr": 1e-2, "eval_indices": 20}


@pytest.mark.parametrize("method", [name for name in LEARNING if name != "context_calibration"])
def test_it_learns_a_separable_problem(run, method):
    outcome = run(method=method, task=tiny.toy_task(train=40), lr=1e-2, epochs=20, penalty=1.0)
    assert outcome.test["accuracy"] >= 0.9
    assert set(outcome.test) == set(filter(ONE_CLASS.has, models.METRICS)) - {
        "auroc",
        "ood_auroc",
        "scaled_nll",
    }
    assert set(outcome.validation) == set(filter(ONE_CLASS.has, models.SCORES))


def constant_nll(task):
    """Of giving every test row the classes' shares among the test rows, which is the best constant guess."""
    labels = task.test.labels
    if labels.ndim == 1:
        return stats.entropy(np.bincount(labels))
    return stats.bernoulli.entropy(labels.mean(0)).sum()


def with_several(train, others=80, share=0.3):
    def rows(count, seed):
        texts, labels = tiny.rows_of_several(count, seed, share)
        return models.Rows(texts, np.array([[name in own for name in tiny.CUES] for own in labels], np.int64))

    return models.Task(tiny.LABELS, rows(train, 0), rows(others, 1), rows(others, 2), rows(60, 3))


TARGETS = {
    "one class": lambda: tiny.toy_task(train=40),
    "several labels": lambda: with_several(160),
    "rare labels": lambda: with_several(160, 200, share=0.08),
}
GUESSERS = [
    # Nothing trains in_context's language model, so only a real one can beat a guess.
    *({"method": name} for name in [*LEARNING, "tfidf"]),
    *({"method": name, "on_top_of": "prototype"} for name, method in HEADS.items() if method.stacks),
    {"method": "prototype", "unlabelled": True},
    {"method": "prototype", "kernel_weight": 0, "name_weight": 0},
]


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        pytest.param(target, own, id=f"{target}-{'-'.join(map(str, own.values()))}")
        for target in TARGETS
        for own in GUESSERS
        if target == "one class" or not models.METHODS[own["method"]].cloze
    ],
)
def test_its_probabilities_beat_a_constant_guess_with_no_calibration(run, target, settings):
    task = TARGETS[target]()
    fixed = {"pooling": "mean", "eval_indices": 20, "data.several_labels": target != "one class"}
    # A random encoder's label words mean nothing, so those methods need a higher rate than their default.
    fixed |= {"lr": 1e-2, "lm_head": "all"} if models.METHODS[settings["method"]].cloze else {"lr": 5e-3}
    fixed |= {"epochs": 2} if settings["method"] == "contrastive" else {}
    assert run(task=task, **fixed, **settings).test["nll"] < 0.9 * constant_nll(task)


def test_context_calibration_learns_it_once_the_label_words_may_move(run):
    task = tiny.toy_task(train=40)
    calibrated = run(method="context_calibration", task=task, lr=5e-2)
    assert calibrated.test["nll"] < run(method="zero_shot", task=task).test["nll"]
    assert run(method="context_calibration", task=task, lm_head="all").test["accuracy"] >= 0.9


@pytest.mark.parametrize("method", EVERY)
def test_a_seed_fixes_the_result_whatever_ran_before(run, method):
    first = run(method=method, seed=2**63 - 1, device="cpu", **QUICK)
    torch.manual_seed(5)
    run(method="mlp", train="all", epochs=1, batch_size=48, encoder_lr=0.1, device="cpu")
    again = run(method=method, seed=2**63 - 1, device="cpu", **QUICK)
    assert np.array_equal(first.predictions.probabilities, again.predictions.probabilities)
    assert (first.curves, first.validation, first.test) == (again.curves, again.validation, again.test)
    if models.METHODS[method].fit == "steps":
        assert run(method=method, seed=1, device="cpu", **QUICK).test != first.test


@pytest.mark.parametrize("method", [name for name in EVERY if name != "contrastive"])
def test_given_features_give_the_same_result_as_computed_ones(configure, task, method):
    config = configure(method=method, **QUICK)

    def served(rows):
        features = {recipe.key: models.encode(recipe, rows.texts, "cpu") for recipe in config.recipes}
        for array in features.values():
            array.flags.writeable = False
        return models.Rows(["never read"] * len(rows.texts), rows.labels, features=features)

    parts = {part: served(getattr(task, part)) for part in ("train", "validation", "test", "pool")}
    given = models.run_trial(config, dataclasses.replace(task, **parts), seed=0, device="cpu")
    assert given.test == models.run_trial(config, task, seed=0, device="cpu").test


def other_values(setting, current):
    if isinstance(current, bool):
        return [not current]
    if setting.choices:
        return [choice for choice in setting.choices if choice not in (current, "auto")]
    return [current + 1 if isinstance(current, int) else current / 2]


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        pytest.param(method, setting, id=f"{method.name}-{setting.name}")
        for method in HEADS.values()
        for setting in method.own_settings
    ],
)
def test_each_setting_that_it_declares_changes_the_result(run, configure, method, setting):
    start = {"method": method.name, "distance": "poincare", "directions": 8, **QUICK}
    if setting.name not in configure(**start).values:
        base = "contrastive" if setting.name == "contrast_temperature" else "prototype"
        start |= {"on_top_of": base, "unlabelled": True, "neighbours": 1, "encoder_lr": 1e-2}
    values = [configure(**start).values[setting.name]]
    values += other_values(setting, values[0])
    results = {run(**{**start, setting.name: value}).test["nll"] for value in values}
    assert len(results) == len(values)


# For each shared setting: what makes it read, and the values that must all give different results.
SHARED_CASES = {
    "on_top_of": ({"method": "epinet"}, ["none", "prototype", "contrastive"]),
    "calibrate": ({}, ["none", "temperature"]),
    "class_weight": ({"acquire": "random", "acquire_labels": 5}, ["none", "balanced"]),
    "train": ({}, ["head", "top", "lora", "all"]),
    "prompt": ({}, ["manual", "soft", "p_tuning", "ptr"]),
    "without": ({"method": "tara_tml"}, [[], ["orth"], ["ratio"], ["l2"], ["metric"]]),
    "pooling": ({"method": "mlp"}, ["mask", "first", "last", "mean", "max"]),
    "global_attention": ({"method": "mlp", "family": "longformer"}, [False, True]),
    "prefix": ({}, ["", "so ", "it is "]),
    "template": ({}, ["{text} {mask}", "{mask} {text}", ["{text} {mask}", "{mask} {text}"]]),
    "layer_means": ({"method": "probe"}, [False, True]),
    "max_length": ({}, [9, 64]),
    "prompt_length": ({"prompt": "soft"}, [1, 2]),
    "verbalizer": ({}, ["names", "kpt"]),
    "kpt_words": ({"verbalizer": "kpt"}, [1, 8]),
    "prior_correction": ({}, [False, True]),
    "lm_head": ({"method": "tara"}, ["all", "words", "frozen"]),
    "top_layers": ({"train": "top"}, [1, 2]),
    "lora_rank": ({"train": "lora"}, [1, 2]),
    "lora_alpha": ({"train": "lora"}, [8, 64]),
    "head_first": ({"train": "top"}, [False, True]),
    "head_epochs": ({"train": "top", "head_first": True}, [1, 2]),
    "lr": ({}, [1e-2, 2e-2]),
    "encoder_lr": ({"train": "top"}, [1e-3, 2e-3]),
    "epochs": ({}, [1, 2]),
    "batch_size": ({}, [8, 16]),
    "weight_decay": ({}, [0.01, 0.1]),
    "schedule": ({}, ["linear", "cosine", "constant"]),
    "warmup": ({}, [0, 0.5]),
    "max_grad_norm": ({}, [0, 0.01]),
    "label_smoothing": ({}, [0, 0.1]),
    "precision": ({"train": "top"}, ["fp32", "bf16", "fp16"]),
    "feature_precision": ({}, ["fp32", "bf16"]),
    "select_epoch": ({"method": "mlp", "lr": 0.3, "epochs": 8, "select_metric": "nll"}, ["last", "best"]),
    "select_metric": (
        {"method": "mlp", "lr": 0.01, "epochs": 30, "select_epoch": "best"},
        ["accuracy", "nll"],
    ),
    "class_frequencies": ({}, ["training", "estimated"]),
    "joint_form": ({"method": "epinet"}, ["dyadic", "both_rows"]),
    "acquire": (
        {"method": "epinet", "acquire_labels": 12, "acquire_rounds": 1},
        ["none", "random", "entropy", "margin", "diverse_margin", "bald", "variance"],
    ),
    "acquire_labels": ({"acquire": "random"}, [4, 8]),
    "acquire_rounds": ({"acquire": "margin", "acquire_labels": 12}, [1, 3]),
}
# These decide what may run, what is scored and how, memory, and what the caller supplies.
CHANGE_NO_MODEL = {
    "trust_remote_code",
    "score_epochs",
    "novelty",
    "thresholds",
    "micro_batch_size",
    "pool_size",
}


@pytest.mark.parametrize("name", sorted({s.name for s in (*SHARED, POOL_SIZE)} - CHANGE_NO_MODEL))
def test_each_shared_setting_changes_the_result(run, name):
    needs, values = SHARED_CASES[name]
    results = {
        run(**{"method": "prompt", **QUICK, **needs, name: value}).test["joint_nll"] for value in values
    }
    assert len(results) == len(values)


@pytest.mark.parametrize("method", EVERY)
def test_its_frozen_parts_stay_frozen_and_the_rest_learn(configure, task, device, method):
    config = configure(method=method, **QUICK)
    trained = fitted(config, task, device).head
    longer = fitted(configure(method=method, **{**QUICK, "epochs": 3, "penalty": 5.0}), task, device).head
    for (name, one), other in zip(trained.named_parameters("head"), longer.parameters(), strict=True):
        assert torch.equal(one, other) != one.requires_grad, name
        if ".prior." in name or (
            ".verbalizer." in name and config.values.get("lm_head", "frozen") == "frozen"
        ):
            assert not one.requires_grad, name


@pytest.mark.parametrize(
    ("settings", "learning"),
    [
        ({"train": "top", "top_layers": 1}, "network.layers.1."),
        ({"train": "lora"}, ".lora_"),
        ({"prompt": "soft"}, "prompt."),
        ({"train": "all"}, ""),
    ],
)
def test_only_the_chosen_part_of_the_encoder_learns(configure, task, device, settings, learning):
    config, where = configure(method="prompt", **QUICK, **settings), torch.device(device)
    pretrained = load_pretrained(config.encoder, where, torch.float32)
    shared = [pretrained.words, *pretrained.tensors.values()]
    before = [tensor.clone() for tensor in shared]
    fresh = Member(models.TrialSpec(config, task, 0), where, {}).model.learned
    learned = fitted(config, task, device).learned
    assert learned.keys() >= {name for name in pretrained.tensors if learning in name} - {
        "network.second_segment"
    }
    assert learned
    for name, tensor in learned.items():
        assert learning in name and torch.equal(tensor, fresh[name]) == (name == "rows.ids"), name
    assert all(map(torch.equal, before, shared))


def assert_survives_saving(config, task, device, folder):
    outcome = models.run_trial(config, task, seed=3, device=device)
    weights = outcome.weights()
    assert safetensors.torch.load(weights)
    models.save_model(folder / "model", config, task.labels, weights, {})
    predictor = models.load_model(folder / "model", device)
    answers = predictor.predict(task.test.texts)
    np.testing.assert_allclose(answers.probabilities, outcome.predictions.probabilities, atol=1e-5)
    assert predictor.labels == task.labels
    assert predictor.epistemic == config.method.epistemic == bool(answers.epistemic.max() > 0)


def trained_in(*modes):
    """Each method in each mode that it has."""
    return [
        (method, train) for method in EVERY for train in modes if (method, train) != ("contrastive", "head")
    ]


@pytest.mark.parametrize(("method", "train"), trained_in("head", "top", "lora", "all"))
def test_saving_and_loading_keeps_its_predictions(configure, task, device, tmp_path, method, train):
    config = configure(
        method=method, train=train, encoder_lr=1e-2, **{**QUICK, "epochs": 1, "batch_size": 24}
    )
    assert_survives_saving(config, task, device, tmp_path)


@pytest.mark.parametrize("prompt", ["soft", "p_tuning", "ptr"])
@pytest.mark.parametrize("method", CLOZE)
def test_each_prompt_and_kpt_combine_with_each_cloze_head(configure, task, device, tmp_path, method, prompt):
    settings = {**QUICK, "epochs": 1, "batch_size": 24, "template": ["{text} it {mask}", "{mask} {text}"]}
    config = configure(method=method, prompt=prompt, verbalizer="kpt", prior_correction=True, **settings)
    assert_survives_saving(config, task, device, tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {
            "method": "blend",
            "prompt": "ptr",
            "verbalizer": "kpt",
            "template": ["{text} {mask}", "{mask} {text}"],
        },
        {"method": "probe", "family": "sentence"},
        {"method": "epinet", "family": "mpnet"},
        {"method": "mlp", "train": "top"},
    ],
)
def test_layer_means_and_estimated_frequencies_survive_saving(configure, task, device, tmp_path, settings):
    config = configure(layer_means=True, class_frequencies="estimated", **settings, **QUICK)
    assert_survives_saving(config, task, device, tmp_path)


@pytest.mark.parametrize("train", ["head", "top", "lora", "all"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_each_family_trains_in_each_mode(configure, task, device, tmp_path, family, train):
    settings = {"method": "mlp" if family == "sentence" else "prompt", "train": train, "encoder_lr": 1e-2}
    if (family, train) == ("albert", "top"):
        with pytest.raises(models.ModelError, match="share their weights"):
            configure(family, **settings)
    else:
        assert_survives_saving(configure(family, **settings, **QUICK), task, device, tmp_path)


@pytest.mark.parametrize("train", ["head", "top", "lora", "all"])
@pytest.mark.parametrize(("family", "pooling"), [("llama", "last"), ("modernbert", "max")])
def test_a_decoder_and_modernbert_train_in_each_mode(
    configure, task, device, tmp_path, family, pooling, train
):
    settings = {"method": "mlp", "pooling": pooling, "prefix": "so ", "train": train, "encoder_lr": 1e-2}
    assert_survives_saving(configure(family, **settings, **QUICK), task, device, tmp_path)


@pytest.mark.parametrize(("method", "train"), trained_in("head", "all"))
def test_its_config_travels_and_resolves_to_itself(configure, method, train):
    config = configure(method=method, train=train)
    assert pickle.loads(pickle.dumps(config)) == config
    assert models.resolve(json.loads(json.dumps(config.values))) == config
    assert models.reads(config.values) == set(config.values)
    more, fewer = (work_of_a_head(config, rows, 100, 0, 20, 4).flops for rows in (200, 100))
    assert more >= fewer > 0
