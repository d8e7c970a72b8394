"""A user's head is fused where that gives what it gives alone, and runs alone elsewhere."""

from dataclasses import replace

import pytest
import safetensors.torch
import torch

import models
from tests import tiny
from tests.models.fusing import alone, assert_alike, assert_fused_as_alone, toy_trial
from tests.models.test_own_method import BLOCKS

pytestmark = pytest.mark.both_devices

HEAD = """
import math
import geoopt
import torch
from torch import nn
from torch.nn import functional
from models import Head, Output, Setting


class Mine(Head):
    settings = (Setting("heat", 1.0),)

    def __init__(self, context):
        super().__init__(context)
        self.settings, self.output = context.settings, nn.Linear(context.width, context.classes)
        {build}

    def forward(self, x):
        h = x.flatten(1)
        {forward}
        return Output(self.output(h), h)
"""
POINTS = "self.points = geoopt.ManifoldParameter(torch.randn(2, 32) / 32, manifold=geoopt.{}{})"


@pytest.fixture
def trials(encoder, tmp_path):
    """Two values of a setting, with two seeds each."""

    def build(source, name="Mine", setting="heat", **shared):
        (tmp_path / "head.py").write_text(source)
        shared = {
            "encoder": encoder(),
            "method": f"./head.py:{name}",
            "epochs": 2,
            "batch_size": 20,
            **shared,
        }
        return [
            toy_trial(
                models.resolve({**shared, setting: value, "lr": 0.01 * (1 + seed)}, base=tmp_path), seed, seed
            )
            for value in (0.5, 0.25)
            for seed in range(2)
        ]

    return build


@pytest.mark.parametrize("train", ["head", "lora"])
def test_the_example_in_the_docs_is_fused(trials, device, train):
    assert_fused_as_alone(trials(BLOCKS["python"], "Prototypes", "temperature", train=train), device)


@pytest.mark.parametrize(
    ("build", "forward"),
    [
        ("self.heat = context.settings.heat", "h = h / self.heat"),
        (
            "self.drop = nn.Dropout(0.3)",
            "h = self.drop(h.T).T + torch.randn_like(h) * torch.rand(1, device=h.device)",
        ),
        ("self.norm = nn.BatchNorm1d(context.width)", "h = self.norm(h)"),
        ("self.plain = torch.randn(context.width)", "h = h * self.plain.to(h.device)"),
        (
            "self.a, self.b = nn.Linear(32, 32), nn.Linear(32, 32); self.b.weight = self.a.weight",
            "h = self.b(self.a(h).relu_())",
        ),
        ("self.idle = nn.Linear(2, 2)", ""),
        (POINTS.format("Sphere()", ""), "h = h + self.points[0]"),
        (POINTS.format("PoincareBall()", ", requires_grad=False"), "h = h + self.points[0]"),
        ("self.wide = nn.Parameter(torch.ones(32).double())", "h = (h * self.wide).float()"),
    ],
    ids=["a number", "draws", "means", "a tensor", "tied", "unused", "a sphere", "frozen points", "doubles"],
)
def test_what_heads_commonly_do_is_fused(trials, device, build, forward):
    assert_fused_as_alone(trials(HEAD.format(build=build, forward=forward)), device)


@pytest.mark.parametrize(
    ("build", "forward", "fused", "reason"),
    [
        ("", "h = h * math.sqrt(self.settings.heat)", 2, "vmap"),
        ("self.drop = nn.Dropout(context.settings.heat)", "h = self.drop(h)", 2, "vmap"),
        ("self.act = nn.ReLU() if context.settings.heat < 0.3 else nn.Tanh()", "h = self.act(h)", 2, ""),
        ("self.scales = [torch.randn(32)]", "h = h * self.scales[0].to(h.device)", 1, ""),
        ("", "h = h * 2 if h.sum() > 0 else h", 1, "control flow"),
        ("", "h = h * torch.bernoulli(torch.full_like(h, 0.5))", 1, "random"),
        (POINTS.format("PoincareBall(10 * context.settings.heat)", ""), "h = h + self.points[0]", 2, ""),
        ("self.calls = 0", "self.calls += 1; h = h / self.calls", 1, "it changes calls"),
        ("self.left = 1.0", "self.left *= 0.9; h = h * self.left", 1, "it changes left"),
        ("", "self.last = h", 1, "it changes last"),
        (
            "self.register_buffer('mean', torch.zeros(32))",
            "self.mean = 0.5 * self.mean + h.mean(0); h = h - self.mean",
            1,
            "it changes mean",
        ),
    ],
)
def test_what_cannot_be_fused_gives_the_same_in_smaller_groups(trials, device, build, forward, fused, reason):
    every = trials(HEAD.format(build=build, forward=forward))
    for trial, outcome in zip(every, models.run_trials(every, device=device), strict=True):
        assert outcome.fused == fused
        assert reason in outcome.split_because
        assert_alike(outcome, alone(trial, device))


def weights_after(trial, device):
    return safetensors.torch.load(alone(trial, device).weights())


def test_a_head_that_assigns_to_a_parameters_data_learns_as_one_that_changes_it_in_place(trials):
    build = "self.gain = nn.Parameter(torch.ones(()))"
    assigned, in_place = (
        weights_after(trials(HEAD.format(build=build, forward=f"{line}; h = h * self.gain"))[0], "cpu")
        for line in ("self.gain.data = self.gain.data.clamp(0, 1.01)", "self.gain.data.clamp_(0, 1.01)")
    )
    assert assigned["head.gain"] != 1
    torch.testing.assert_close(assigned, in_place)


def test_a_parameter_without_a_gradient_is_not_decayed(trials, device):
    source = HEAD.format(build="self.idle = nn.Parameter(torch.ones(3))", forward="")
    assert weights_after(trials(source, weight_decay=1.0)[0], device)["head.idle"].tolist() == [1, 1, 1]


def test_an_encoder_stays_still_in_the_steps_that_give_it_no_gradient(trials, device):
    source = HEAD.format(
        build="self.steps = 0", forward="self.steps += 1; h = h.detach() if self.steps > 1 else h"
    )
    settings = {"train": "all", "encoder_lr": 1e-3, "schedule": "constant", "warmup": 0}
    short, long = (weights_after(trials(source, epochs=n, **settings)[0], device) for n in (1, 3))
    # A step moves a weight by up to 1e-3. Two runs on CUDA sum the embeddings' gradients in another order.
    moved = {name for name in short if not short[name].allclose(long[name], rtol=0, atol=1e-6)}
    assert moved == {"head.output.weight", "head.output.bias"}


def test_a_head_with_nothing_to_train_is_told_so(trials, device):
    error = alone(trials(HEAD.format(build="self.requires_grad_(False)", forward=""))[0], device)
    assert str(error) == "Mine has no parameter that can be trained"


def test_points_on_a_stiefel_manifold_stay_orthogonal(trials):
    build = "self.basis = geoopt.ManifoldParameter(torch.eye(32), manifold=geoopt.Stiefel())"
    basis = weights_after(trials(HEAD.format(build=build, forward="h = h @ self.basis"))[0], "cpu")[
        "head.basis"
    ]
    assert not basis.allclose(torch.eye(32), atol=1e-3)
    torch.testing.assert_close(basis @ basis.T, torch.eye(32), atol=1e-4, rtol=0)


def test_a_head_that_reads_a_setting_which_differs_gets_its_own(trials, device):
    source = HEAD.format(build="", forward="h = 2 * h if self.settings.schedule == 'cosine' else h")
    every = [trials(source, schedule=schedule)[0] for schedule in ("linear", "cosine")]
    for trial, outcome in zip(every, models.run_trials(every, device=device), strict=True):
        assert "schedule" in outcome.split_because
        assert_alike(outcome, alone(trial, device))


def test_a_head_that_reads_its_labels_gets_its_own(trials, device):
    forward = "h = h * (1 + self.context.labels.coarse_of[0])"
    one, other = trials(HEAD.format(build="", forward=forward))[:2]
    labels = replace(other.task.labels, coarse_of=tuple(1 - c for c in other.task.labels.coarse_of))
    every = [one, replace(other, task=replace(other.task, labels=labels))]
    for trial, outcome in zip(every, models.run_trials(every, device=device), strict=True):
        assert_alike(outcome, alone(trial, device))


def test_scoring_another_trial_takes_nothing_from_a_trials_stream(trials, device):
    source = HEAD.format(build="", forward="h = h + torch.randn_like(h)")
    source = source.replace("    settings =", "    epistemic = True\n    settings =")
    assert_fused_as_alone([trials(source, epochs=epochs)[0] for epochs in (1, 2)], device)


def test_a_class_that_is_ruled_out_ends_only_the_trial_that_smooths_its_labels(trials, device):
    source = HEAD.format(build="", forward="").replace(
        "self.output(h), h", "functional.pad(self.output(h)[:, :-1], (0, 1), value=-math.inf), h"
    )

    def without_the_last_class(rows):
        return replace(rows, labels=rows.labels % (len(tiny.LABELS.names) - 1))

    every = [trials(source, label_smoothing=share)[0] for share in (0.0, 0.1)]
    parts = {
        part: without_the_last_class(getattr(every[0].task, part)) for part in ("train", "validation", "test")
    }
    every = [replace(trial, task=replace(trial.task, **parts)) for trial in every]
    plain, smoothed = models.run_trials(every, device=device)
    assert isinstance(smoothed, models.DivergedError)
    assert_alike(plain, alone(every[0], device))


@pytest.mark.parametrize("layout", ["start.T", "start[:, ::2].T"], ids=["transposed", "with gaps"])
def test_a_parameters_layout_changes_nothing_alone_fused_or_resumed(trials, device, layout):
    def laid_out(layout):
        build = f"start = torch.randn(32, 32) / 6; self.mix = nn.Parameter({layout})"
        return trials(HEAD.format(build=build, forward="h = h @ self.mix.T @ self.mix"))[:2]

    expected, saved = alone(laid_out(f"{layout}.contiguous()")[0], device), []
    first, other = laid_out(layout)
    saving = replace(first, hooks=models.Hooks(save_checkpoint=saved.append, checkpoint_seconds=0))
    assert_alike(alone(first, device), expected)
    assert_alike(models.run_trials([saving, other], device=device)[0], expected)
    assert_alike(alone(replace(first, hooks=models.Hooks(load_checkpoint=saved.pop)), device), expected)
