"""Steps whose gradients overflow in half precision."""

import numpy as np
import pytest
import torch

import models
from models.train import optimizer
from tests import tiny
from tests.models.fusing import alone
from tests.models.inside import Stepping

pytestmark = pytest.mark.both_devices

HALF = {"method": "tara_tml", "train": "lora", "precision": "fp16", "directions": 8, "encoder_lr": 1e-3}


@pytest.mark.parametrize("max_grad_norm", [0, 1])
def test_a_trial_that_overflows_skips_the_step_alone_and_its_scale_halves(
    configure, task, device, monkeypatch, max_grad_norm
):
    trials = [models.TrialSpec(configure(**HALF, max_grad_norm=max_grad_norm), task, seed) for seed in (0, 1)]
    stepping = Stepping(trials, device)
    gradients = stepping.gradients()
    monkeypatch.setattr(optimizer, "_STEPS_TO_GROW", 2)

    def step(value):
        """The tensors that each trial changed, and its steps and scale."""
        before = [member.model.snapshot() for member in stepping.members]
        for gradient in gradients.values():
            gradient.fill_(1)
        next(gradient for name, gradient in gradients.items() if name.startswith("network."))[0].fill_(value)
        stepping.optimizer.step()
        return [
            (
                {
                    name.removeprefix("reader.")
                    for name, now in m.model.snapshot().items()
                    if not now.equal(old[name])
                },
                m.state["counters"][:2].tolist(),
            )
            for m, old in zip(stepping.members, before, strict=True)
        ]

    every, scale = set(gradients), optimizer.FIRST_SCALE
    assert "head.anchors.points" in every
    assert step(torch.inf) == [(set(), [0, scale / 2]), (every, [1, scale])]
    assert step(1.0) == [(every, [1, scale / 2]), (every, [2, scale * 2])]


def test_trials_that_overflow_at_different_steps_recover_fused_as_they_do_alone(
    configure, device, monkeypatch
):
    monkeypatch.setattr(optimizer, "FIRST_SCALE", 2.0**21)
    overflows, rescale = [], optimizer.Optimizer._rescale
    monkeypatch.setattr(
        optimizer.Optimizer,
        "_rescale",
        lambda self, skips: overflows.extend(skips.tolist()) or rescale(self, skips),
    )
    trials = [
        models.TrialSpec(configure(**HALF, epochs=3, metric_weight=weight), tiny.toy_task(train=8), 0)
        for weight in (1, 30)
    ]
    for trial, outcome in zip(trials, models.run_trials(trials, device=device), strict=True):
        assert outcome.fused == 2
        assert outcome.curves[-1]["loss"] < outcome.curves[0]["loss"]
        expected = alone(trial, device).predictions.probabilities
        np.testing.assert_allclose(outcome.predictions.probabilities, expected, atol=0.02)
    assert any(overflows)
