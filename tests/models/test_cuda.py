"""What only a GPU can show. The other tests of this folder also use one when there is one."""

import numpy as np
import pytest
import torch

import models
from models.training.fitting import fit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("pooling", ["mask", "mean"])
def test_features_equal_the_cpus(configure, task, pooling):
    recipe = configure(pooling=pooling).recipes[0]
    on_gpu, on_cpu = (models.encode(recipe, task.test.texts, device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns_and_keeps_the_ball_in_full_precision(configure, task, precision):
    config = configure(method="tara_tml", train="all", precision=precision, epochs=5, encoder_lr=1e-3)
    fitted = fit(config, task, 0, torch.device("cuda"), models.Hooks())
    assert fitted.curves[-1]["loss_classification"] < fitted.curves[0]["loss_classification"]
    assert fitted.model.head.anchors.points.dtype == torch.float64
    assert all(parameter.is_cuda for parameter in fitted.model.parameters())


def test_a_model_trained_on_a_gpu_answers_alike_on_a_cpu(configure, task, tmp_path):
    config = configure(method="epinet", train="all", precision="bf16", epochs=2)
    outcome = models.run_trial(config, task, seed=0, device="cuda")
    models.save_model(tmp_path / "model", config, task.labels, outcome.weights(), {})
    answers = models.load_model(tmp_path / "model", "cpu").predict(task.test.texts)
    np.testing.assert_allclose(answers.probabilities, outcome.predictions.probabilities, atol=0.05)


def test_trials_give_their_gpu_memory_back(run):
    def allocated_after(trials):
        for seed in range(trials):
            run(method="prompt", train="all", epochs=1, seed=seed, device="cuda")
        return torch.cuda.memory_allocated()

    assert allocated_after(2) >= allocated_after(4)
