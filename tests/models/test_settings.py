"""Checking settings: one spelling for each meaning, and a reason for each refusal."""

from pathlib import Path

import pytest

import models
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


def test_automatic_precision_is_mixed_on_a_gpu_alone(encoder):
    settings = {"encoder": encoder(), "train": "all"}
    assert [models.resolve(settings, gpu=gpu).values["precision"] for gpu in (False, True)] == [
        "fp32",
        "bf16",
    ]


def test_the_reference_page_is_current():
    written = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert written == reference.page(), "run: python -m tests.models.reference > docs/settings.md"
