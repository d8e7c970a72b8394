"""Steps whose gradients overflow in half precision."""

import numpy as np
import pytest
import torch

import models
from models.train import optimizer
from models.train.model import Classifier
from tests import tiny
from tests.models.fusing import alone

pytestmark = pytest.mark.both_devices

HALF = {"method": "tara_tml", "train": "lora", "precision": "fp16", "directions": 8, "encoder_lr": 1e-3}


@pytest.mark.parametrize("max_grad_norm", [0, 1])
def test_both_optimisers_skip_the_step_and_the_scale_halves(configure, task, device, max_grad_norm):
    model = Classifier(configure(**HALF, max_grad_norm=max_grad_norm), task.labels, torch.device(device))
    steps, before = optimizer.Optimizer(model, 2, head_only=False), model.snapshot()

    def step(value):
        gradients = {each.name: torch.ones_like(each.parameter.data) for each in steps.trained}
        next(gradient for name, gradient in gradients.items() if name.startswith("reader.")).fill_(value)
        steps.step(0, gradients)
        return {name for name, tensor in model.snapshot().items() if not torch.equal(tensor, before[name])}

    assert (step(torch.inf), steps.scale) == (set(), optimizer.FIRST_SCALE / 2)
    assert step(1.0) == {each.name for each in steps.trained} >= {"head.anchors.points"}


def test_trials_that_overflow_at_different_steps_recover_fused_as_they_do_alone(
    configure, device, monkeypatch
):
    monkeypatch.setattr(optimizer, "FIRST_SCALE", 2.0**21)
    overflows, count_step = [], optimizer.Optimizer.count_step
    monkeypatch.setattr(
        optimizer.Optimizer, "count_step", lambda self, ok: overflows.append(not ok) or count_step(self, ok)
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
