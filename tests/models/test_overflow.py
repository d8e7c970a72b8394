"""Steps whose gradients overflow in half precision."""

import numpy as np
import pytest
import torch

import models
from models.encoders.attention import attention_keeping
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


@pytest.mark.parametrize("seed", [0, 3, 13, 15])
def test_trials_that_overflow_at_different_steps_recover_fused_as_they_do_alone(
    configure, device, monkeypatch, seed
):
    monkeypatch.setattr(optimizer, "FIRST_SCALE", 2.0**21)
    skipped, rescale = [], optimizer.Optimizer._rescale
    monkeypatch.setattr(
        optimizer.Optimizer,
        "_rescale",
        lambda self, skips: skipped.append(skips.tolist()) or rescale(self, skips),
    )
    trials = [
        models.TrialSpec(configure(**HALF, epochs=4, metric_weight=weight), tiny.toy_task(train=8), seed)
        for weight in (1, 100)
    ]
    outcomes = models.run_trials(trials, device=device)
    by_trial = np.array(skipped).T
    assert 0 < by_trial[0].sum() < by_trial[1].sum() < len(skipped)
    assert outcomes[0].curves[-1]["loss"] < outcomes[0].curves[0]["loss"]
    for trial, outcome, own in zip(trials, outcomes, by_trial, strict=True):
        skipped.clear()
        expected = alone(trial, device).predictions.probabilities
        assert outcome.fused == 2
        assert own.tolist() == np.ravel(skipped).tolist()
        # Rounding in fp16 moves these by up to 1.4e-3, and one more skipped step by at least 1.1e-2.
        np.testing.assert_allclose(outcome.predictions.probabilities, expected, atol=5e-3)


def test_a_text_that_shares_a_row_cannot_make_anothers_gradient_overflow(device):
    """Two texts of one token. The first's gradient times the second's value is past fp16's largest number."""
    query, key = (torch.ones(1, 1, 2, 4, dtype=torch.half).to(device).requires_grad_() for _ in range(2))
    value = torch.tensor([[1.0] * 4, [300.0] * 4]).half().view(1, 1, 2, 4).to(device)
    allowed, kept = torch.eye(2, dtype=torch.bool).to(device), torch.ones(1, 1, 2, 2).half().to(device)
    mixed = attention_keeping(query, key, value, allowed, kept)
    (300 * mixed[0, 0, 0]).sum().backward()
    assert query.grad.tolist() == key.grad.tolist() == [[[[0.0] * 4] * 2]]
