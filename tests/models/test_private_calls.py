"""Each private part of torch that `models` uses, against torch's public way to the same result.

To allow a later torch, run tests/models and tests/search/serving on it. Then raise LATEST here, and the limit
in pyproject.toml.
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

from models import products
from models.encoders.library import _Present
from models.encoders.precision import does_bf16
from models.lifting import fused_call, is_fused, outside_vmap
from models.train.optimizer import adamw

ROOT = Path(__file__).parents[2]
LATEST = Version("2.14.1")
PRIVATE = re.compile(
    r"\b(?:torch(?:\.\w+)*\.|Variable\.)(_\w+)(?<!__)\b|_functorch\.(\w+)"
    r"|\b(?:module|model)\.(_parameters|_buffers|_modules)\b"
)
TESTED = {
    *("_C", "_fused_adamw_", "_execution_engine"),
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
    assert pinned in allowed and "2.11.0" in allowed and LATEST in allowed
    assert f"{LATEST.major}.{LATEST.minor + 1}.0" not in allowed


def test_adamws_kernel_takes_the_steps_of_torchs_optimiser():
    torch.manual_seed(0)
    theirs = nn.Parameter(torch.randn(5, 3))
    ours, moments = theirs.detach().clone(), [torch.zeros(5, 3), torch.zeros(5, 3)]
    optimizer = torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.2, foreach=False)
    for count, gradient in zip(torch.arange(1.0, 5), torch.randn(4, 5, 3), strict=True):
        adamw(ours, gradient.clone(), moments, count, 9.0, 0.2, skip=torch.ones(()))
        adamw(ours, 4 * gradient, moments, count, torch.tensor(0.1), 0.2, torch.tensor(4.0), torch.zeros(()))
        theirs.grad = gradient
        optimizer.step()
    torch.testing.assert_close(ours, theirs.detach())
    torch.testing.assert_close(moments[0], optimizer.state[theirs]["exp_avg"])


def test_the_engine_gives_the_gradients_and_frees_the_graph():
    x, unused = (torch.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    terms, seed, engine = x.square(), torch.tensor([1.0, 10.0]), torch.autograd.Variable._execution_engine
    of_x, of_unused = engine.run_backward((terms,), (seed,), False, False, (x, unused), True, False)
    assert (of_x.tolist(), of_unused, x.grad) == ([2, 40], None, None)
    with pytest.raises(RuntimeError, match="second time"):
        terms.backward(seed)


def test_a_marked_function_leaves_vmap_and_comes_back_with_its_gradients():
    seen = []

    @outside_vmap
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


@pytest.mark.skipif(not products.HAS_ONEDNN, reason="this torch has no oneDNN")
def test_onednns_products_are_torchs():
    torch.manual_seed(0)
    weight, bias, x = torch.randn(40, 24) / 5, torch.randn(40), torch.randn(7, 24)
    expected = functional.linear(x, weight, bias)
    torch.testing.assert_close(products.by_onednn(x, weight, bias), expected)
    if does_bf16(x.device):
        reordered = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), 512)
        found = products.by_onednn(x.bfloat16(), reordered, bias.bfloat16())
        torch.testing.assert_close(found.float(), expected, atol=0.03, rtol=0)


@pytest.mark.skipif(not products.HAS_ONEDNN, reason="this torch has no oneDNN")
def test_bf16_is_not_native_where_onednn_is_kept_from_its_instructions():
    program = "import torch, models.encoders.precision as p; print(p.does_bf16(torch.device('cpu')))"
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"False\n"
