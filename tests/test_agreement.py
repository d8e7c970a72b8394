"""The benchmark of fused against lone trials excuses rounding, and nothing else."""

from dataclasses import replace

import pytest
import torch

import models
from benchmarks import stand_ins
from benchmarks.materials import Materials
from benchmarks.parts import agreement
from benchmarks.sweeps import run_together, sweep


def test_other_rounding_moves_products_by_a_step_or_two_and_draws_none_of_torchs_numbers():
    x = torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
    stream = torch.get_rng_state()
    with agreement.OtherRounding(0):
        product, total = x @ x, x + x
    assert not torch.equal(product, x @ x)
    torch.testing.assert_close(product, x @ x, rtol=2**-22, atol=0)
    assert torch.equal(total, x + x)
    assert torch.equal(torch.get_rng_state(), stream)


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roberta")
    materials = Materials(str(folder), "cpu", True, folder)
    materials.task = stand_ins.made_up_task(2)
    stand_ins.save_tokenizer(folder, materials.task)
    stand_ins.save_random_roberta(folder, stand_ins.NARROW | {"num_hidden_layers": 2})
    return sweep(materials, {"method": "prompt", "train": "lora", "epochs": 2, "precision": "fp32"}, 2, 2)


def test_a_trial_beyond_the_target_passes_if_rounding_moves_it_as_far_and_the_figure_says_so(
    trials, monkeypatch
):
    assert agreement.compare("lora", trials, "cpu").target == "within 1e-4"
    monkeypatch.setattr(agreement, "_TOLERANCE", -1.0)
    figure = agreement.compare("lora", trials, "cpu")
    assert figure.met
    assert "what rounding does" in figure.target
    assert "Seed 1 misses" in figure.how


def test_a_group_that_trains_at_a_wrong_rate_fails(trials, monkeypatch):
    def with_a_wrong_rate(group, device):
        rate = {"encoder_lr": 10 * group[0].config.values["encoder_lr"]} if len(group) > 1 else {}
        return run_together([replace(t, config=models.revise(t.config, rate)) for t in group], device)

    monkeypatch.setattr(agreement, "run_together", with_a_wrong_rate)
    assert agreement.compare("lora", trials, "cpu").met is False
