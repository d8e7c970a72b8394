"""Checking settings: one spelling for each meaning, and a reason for each refusal."""

import dataclasses
from pathlib import Path

import pytest

import models
from models.settings.common import COMMON
from models.settings.config import Settings
from tests.models import reference


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"method": "tarra"}, "did you mean 'tara'"),
        ({"method": "mlp", "lr": 0}, "lr must be a number above 0"),
        ({"method": "mlp", "lr": float("nan")}, "lr must be a number"),
        ({"method": "mlp", "epochs": 2.5}, "a whole number"),
        ({"method": "mlp", "epochs": True}, "a whole number"),
        ({"method": "tara", "without": "orth"}, "must be a list"),
        ({"template": "{text} it is"}, "has no {mask}"),
        ({"template": "{text} {text} {mask}"}, "exactly once"),
        ({"template": "{text} {label} {mask}"}, "has {label}"),
        ({"method": "prompt", "template": "{text} {mask} {mask}"}, "has 2 masks"),
        ({"method": "prompt", "family": "sentence"}, "no masked-language head"),
        ({"method": "zero_shot", "prompt": "soft"}, "trains nothing"),
        ({"method": "prompt", "lm_head": "frozen"}, "nothing to train"),
        ({"train": "top", "top_layers": 3}, "has 2 layers"),
        ({"max_length": 161}, "at most 160"),
        ({"max_length": 5}, "no room for the text"),
        ({"prefix": {"query": None}}, "put it in double quotes"),
        ({"prefix": "so " * 200}, "no room for the text"),
        ({"prefix": "<mask> "}, "holds the special token <mask>"),
        ({"pooling": "sentence"}, "has no modules.json"),
        ({"encoder": "./nowhere"}, "there is no folder"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(configure, settings, reason):
    with pytest.raises(models.ModelError) as refusal:
        configure(**settings)
    assert reason in str(refusal.value)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"lr": "1e-2", "epochs": 3.0}, {"lr": 0.01, "epochs": 3}),
        ({"without": ["ratio", "orth", "metric"]}, {"without": ["orth", "ratio"]}),
        ({"without": ["l2"], "weight_decay": 0.5}, {"without": ["l2"]}),
        ({"index_size": 7, "encoder_lr": 0.5, "curvature": 2}, {}),
        ({"template": ["{text} {mask}"]}, {"template": "{text} {mask}"}),
    ],
)
def test_settings_that_mean_the_same_have_one_identity(configure, one, other):
    assert configure(method="tara", **one).identity == configure(method="tara", **other).identity


@pytest.mark.parametrize(
    ("device", "training", "features"),
    [
        ({}, "fp32", "fp32"),
        ({"half": "bf16"}, "fp32", "bf16"),
        ({"gpu": True}, "bf16", "bf16"),
        ({"gpu": True, "half": "fp16"}, "fp16", "fp32"),
        ({"gpu": True, "half": None}, "fp32", "fp32"),
    ],
)
def test_automatic_precision_is_what_the_device_does_natively(encoder, device, training, features):
    settings = {"encoder": encoder(), "feature_precision": "auto"}
    assert models.resolve({**settings, "train": "all"}, **device).values["precision"] == training
    assert models.resolve(settings, **device).values["feature_precision"] == features


def test_feature_precision_changes_the_id_and_the_cache_key(configure):
    full, half = configure(), configure(feature_precision="bf16")
    assert full.identity != half.identity
    assert full.recipes[0].key != half.recipes[0].key
    assert "feature_precision" not in configure(train="top", feature_precision="bf16").values


def test_each_typed_setting_is_declared_with_that_type():
    declared = {s.name: s for s in (*COMMON, *(s for m in models.METHODS.values() for s in m.own_settings))}
    for field in dataclasses.fields(Settings):
        assert field.name in ("template", "max_length") or type(declared[field.name].default) is field.type


def test_the_reference_page_is_current():
    written = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert written == reference.page(), "run: python -m tests.models.reference > docs/settings.md"
