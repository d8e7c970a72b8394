"""Training against torch's own layers and optimiser."""

import subprocess
import sys

import pytest
import torch

from models import products
from models.encoders.operands import Operands
from tests import tiny


@pytest.fixture
def quick_products(monkeypatch):
    """On any make of CPU, and for products of any size."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(products, "IS_AMD", True)
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 1)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("bias", "learns"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize("trials", [1, 3])
def test_the_quick_linear_layer_gives_torchs_values_and_gradients(
    quick_products, threads, bias, learns, trials
):
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    shapes = {"a.weight": (40, 24), "a.bias": (40,)} if bias else {"a.weight": (40, 24)}
    tensors = {
        name: torch.randn(*[trials] * learns, *shape, requires_grad=learns) for name, shape in shapes.items()
    }
    wide = torch.randn(trials, 37, 48, requires_grad=True)
    inputs = [wide, *(tensors.values() if learns else ())]
    ours = Operands(tensors).linear("a", wide[..., ::2])
    plain = wide[..., ::2] @ tensors["a.weight"].mT + (tensors["a.bias"].unsqueeze(-2) if bias else 0)
    assert ours.grad_fn.past_mkl
    torch.testing.assert_close(ours, plain)
    for loss in (torch.sum, lambda output: output.sin().sum()):
        gradients = (torch.autograd.grad(loss(output), inputs, retain_graph=True) for output in (ours, plain))
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_the_quick_linear_layer_leaves_other_precisions_and_empty_batches_to_torch(quick_products):
    tensors = {"a.weight": torch.ones(6, 4)}
    assert Operands(tensors, torch.bfloat16).linear("a", torch.ones(1, 3, 4)).dtype == torch.bfloat16
    assert Operands(tensors).linear("a", torch.ones(1, 0, 4)).shape == (1, 0, 6)


def test_heads_train_without_importing_torchs_compiler(tmp_path):
    program = """
import sys, numpy, models
rows = models.Rows(["good", "bad"], numpy.arange(2))
names, words = ("a", "b"), (("a",), ("b",))
task = models.Task(models.Labels(names, words, names, words, (0, 1)), rows, rows)
for method in ("probe", "mlp"):
    config = models.resolve({"method": method, "encoder": sys.argv[1]})
    assert models.run_trial(config, task, seed=0).validation["accuracy"] == 1
    assert models.run_trials([models.TrialSpec(config, task, seed) for seed in (0, 1)])[0].fused == 2
print("torch._dynamo" in sys.modules or "sympy" in sys.modules)
"""
    command = [sys.executable, "-c", program, tiny.build_encoder(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
