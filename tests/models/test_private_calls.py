"""Each private part of torch that `models` uses, against torch's public way to the same result.

To allow a later torch, pin it in constraints.txt, raise the limit in pyproject.toml, and run these tests.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from packaging.version import Version
from torch import nn
from torch.nn import functional

from models.encoders import linear
from models.encoders.library import _Present
from models.encoders.precision import does_bf16
from models.lifting import fused_call, is_fused, lifted
from models.train.updates import Trained, adamw

ROOT = Path(__file__).parents[2]
PRIVATE = re.compile(
    r"\b(?:torch(?:\.\w+)*\.|Variable\.)(_\w+)(?<!__)\b|_functorch\.(\w+)"
    r"|\b(?:module|model)\.(_parameters|_buffers|_modules)\b"
)
TESTED = {
    *("_C", "_fused_adamw_", "_foreach_copy_", "_foreach_mul_", "_foreach_norm", "_execution_engine"),
    *("current_level", "maybe_current_level", "pop_dynamic_layer_stack", "push_dynamic_layer_stack"),
    *("_add_batch_dim", "_unwrap_batched", "_disabled_torch_function_impl", "_parameters", "_buffers"),
    *("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported"),
}


def test_every_private_name_in_the_source_is_tested_here():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "models").rglob("*.py"))
    assert {"".join(groups) for source in sources for groups in PRIVATE.findall(source)} == TESTED


def test_no_torch_later_than_the_tested_one_is_allowed():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    [allowed] = (need.specifier for need in map(Requirement, needs) if need.name == "torch")
    pinned = Version(re.search(r"^torch==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1])
    assert pinned in allowed and "2.11.0" in allowed
    assert f"{pinned.major}.{pinned.minor + 1}.0" not in allowed


def test_adamws_kernel_takes_the_steps_of_torchs_optimiser():
    torch.manual_seed(0)
    theirs = nn.Parameter(torch.randn(5, 3))
    ours = Trained("", theirs.detach().clone(), 0.1, 0.2, torch.zeros(5, 3), torch.zeros(5, 3))
    optimizer = torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.2, foreach=False)
    for gradient in torch.randn(4, 5, 3):
        adamw([ours], [gradient], 0.1, 0.2)
        theirs.grad = gradient
        optimizer.step()
    torch.testing.assert_close(ours.parameter, theirs.detach())


def test_the_kernels_for_lists_treat_each_tensor_by_itself():
    tensors = [torch.tensor([3.0, 4.0]), torch.ones(2, 2)]
    casts = [torch.empty_like(each, dtype=torch.bfloat16) for each in tensors]
    torch._foreach_mul_(tensors, torch.tensor(2.0))
    torch._foreach_copy_(casts, tensors)
    assert [float(norm) for norm in torch._foreach_norm(tensors)] == [10, 4]
    assert [each.tolist() for each in casts] == [[6, 8], [[2, 2], [2, 2]]]


def test_the_engine_adds_the_gradients_and_frees_the_graph():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    x.grad, terms, seed = torch.ones(2), x.square(), torch.tensor([1.0, 10.0])
    torch.autograd.Variable._execution_engine.run_backward((terms,), (seed,), False, False, (), True, True)
    assert x.grad.tolist() == [3, 41]
    with pytest.raises(RuntimeError, match="second time"):
        terms.backward(seed)


def test_a_lifted_function_leaves_vmap_and_comes_back_with_its_gradients():
    seen = []

    @lifted
    def product(own, shared):
        seen.append((own.tolist(), shared.tolist(), is_fused()))
        return own * shared

    def one_trial(own):
        with fused_call(2):
            assert is_fused()
            return product(own, torch.tensor([2.0, 3.0])).sum()

    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    sums = torch.vmap(one_trial, in_dims=1)(x)
    assert seen == [([[1, 3], [2, 4]], [[2, 3], [2, 3]], False)]
    assert sums.tolist() == [11, 16]
    assert torch.autograd.grad(sums.sum(), x)[0].tolist() == [[2, 2], [3, 3]]


def test_a_module_reads_its_tensors_from_its_dictionaries():
    norm, lent = nn.BatchNorm1d(1), torch.ones(1)
    norm._parameters["weight"] = norm._buffers["running_mean"] = lent
    assert norm.weight is norm.running_mean is lent


def test_what_is_computed_from_a_mask_that_knows_itself_is_a_plain_tensor():
    mask = _Present.of(torch.tensor([True, False]), False)
    assert type(mask[None]) is type(~mask) is torch.Tensor
    assert isinstance(mask.to(torch.bool), _Present)


@pytest.mark.skipif(not linear.HAS_LIBRARIES, reason="this torch has no oneDNN")
def test_onednns_products_are_torchs():
    torch.manual_seed(0)
    layer, x = linear.Linear(24, 40), torch.randn(7, 24)
    expected = functional.linear(x, layer.weight, layer.bias)
    torch.testing.assert_close(linear.QuickProduct.apply(x, layer.weight, layer.bias), expected)
    if does_bf16(x.device):
        layer.reordered = linear.Reordered(layer.bfloat16().weight.data)
        with torch.no_grad():
            torch.testing.assert_close(layer(x).float(), expected, atol=0.03, rtol=0)


@pytest.mark.skipif(not linear.HAS_LIBRARIES, reason="this torch has no oneDNN")
def test_bf16_is_not_native_where_onednn_is_kept_from_its_instructions():
    program = "import torch, models.encoders.precision as p; print(p.does_bf16(torch.device('cpu')))"
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"False\n"
