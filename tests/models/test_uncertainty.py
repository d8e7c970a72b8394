"""Epistemic models on a problem whose true probabilities are known."""

import numpy as np
import pytest
import torch

from benchmarks.joint_kl import RECIPE, compare
from benchmarks.known_truth import REPEATS, SIZE, Problem, epistemic

SEEDS = 4


@pytest.fixture(scope="module")
def settings(encoder):
    own = {"index_size": 8, "prior_scale": 3, "eval_indices": 200}
    return RECIPE | own | {"encoder": encoder(hidden_size=SIZE)}


@pytest.mark.parametrize("repeats", REPEATS)
def test_the_truth_is_at_no_distance_and_a_plain_model_at_tau_times_its_marginal_one(repeats):
    problem = Problem(0, repeats)
    assert problem.joint_kl(problem.truth.expand(3, -1, -1)) == pytest.approx(0, abs=1e-5)
    uniform = torch.zeros_like(problem.truth)
    entropy = torch.distributions.Categorical(logits=problem.truth).entropy().mean()
    assert problem.marginal_kl(uniform) == pytest.approx(np.log(3) - entropy.item(), abs=1e-5)
    assert problem.joint_kl(uniform) == pytest.approx(10 * problem.marginal_kl(uniform), rel=0.1)


def test_the_epinet_is_nearer_the_truth_than_the_mlp_with_or_without_noise(settings):
    found = compare(settings, 30, SEEDS, "near")
    assert (found["epistemic"][:, 0] < found["mlp"][:, 0]).all()
    assert (found["epistemic"][:, 0] < found["noise"][:, 0]).all()


def test_on_exact_repeats_the_epinet_beats_the_mlp_and_hard_labels_drawn_from_it(settings):
    for problem in (Problem(seed, "exact") for seed in range(SEEDS)):
        mlp = problem.learn({**settings, "method": "mlp"}, 100)
        gumbel = np.random.default_rng(0).gumbel(size=(200, *mlp.shape[1:]))
        hard = 20.0 * torch.nn.functional.one_hot((mlp + torch.tensor(gumbel)).argmax(2))
        assert problem.joint_kl(problem.learn(settings, 100)) < min(map(problem.joint_kl, (mlp, hard)))


@pytest.mark.parametrize("method", ["epinet", "ensemble"])
def test_epistemic_uncertainty_shrinks_as_data_grows(settings, method):
    problems = [Problem(seed, "exact") for seed in range(2)]
    recipe = {**settings, "method": method, "epochs": 20}
    doubt = [np.mean([epistemic(p.learn(recipe, rows)) for p in problems]) for rows in (20, 200, 2000)]
    assert doubt[0] > doubt[1] > doubt[2] > 0
