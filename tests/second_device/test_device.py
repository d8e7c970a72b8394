"""The second device keeps CUDA's rules, and its counts are those that can be worked out by hand."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.second_device


def ones(*shape, **options):
    return torch.ones(shape, device="gpu", **options)


def adamw_step(parameter, gradient, **scaling):
    moments = [[torch.zeros_like(parameter)] for _ in range(2)]
    options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False, **scaling}
    step = torch.ones((), device=parameter.device)
    torch._fused_adamw_([parameter], [gradient], *moments, [], [step], lr=0.1, weight_decay=0.1, **options)
    return parameter


REFUSED = {
    "a sum across devices": (lambda: ones(2) + torch.ones(2), "same device"),
    "a product across devices": (lambda: ones(2, 2) @ torch.ones(2, 2), "same device"),
    "a list across devices": (lambda: torch.cat([ones(2), torch.ones(2)]), "same device"),
    "writing to a scalar of the host": (lambda: torch.tensor(1.0).add_(ones()), "same device"),
    "index_select by the host": (lambda: ones(2).index_select(0, torch.tensor([0])), "same device"),
    "indexing the host by the device": (lambda: torch.ones(3)[ones(2, dtype=torch.int64)], "device"),
    "a module left on the host": (lambda: nn.Linear(2, 2)(ones(1, 2)), "same device"),
    "a generator of the host": (lambda: ones(2).normal_(generator=torch.Generator()), "generator"),
    "its state for the host's generator": (lambda: torch.set_rng_state(torch.gpu.get_rng_state()), "state"),
    "numpy": (lambda: ones(2).numpy(), "numpy"),
    "a product of integers": (lambda: ones(2, 2).long() @ ones(2, 2).long(), "not implemented"),
    "AdamW on unlike layouts": (lambda: adamw_step(ones(2, 3), ones(3, 2).T), "layout"),
    "AdamW on a slice with gaps": (lambda: adamw_step(ones(2, 4)[:, :2], ones(2, 4)[:, :2]), "layout"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_refuses_what_cuda_refuses(case):
    call, message = REFUSED[case]
    with pytest.raises((RuntimeError, TypeError), match=message):
        call()


# Each call on a vector of four, and its launches, waits, uploads and downloads.
def blank(like, dtype):
    return torch.empty_like(like, dtype=dtype)


COSTS = {
    "views": (lambda x: x.view(2, 2).T[0].unsqueeze(0), (0, 0, 0, 0)),
    "an allocation": (torch.empty_like, (0, 0, 0, 0)),
    "a scalar of the host": (lambda x: x * torch.tensor(2.0), (1, 0, 0, 0)),
    "item": (lambda x: x.sum().item(), (1, 1, 0, 0)),
    "a branch": (lambda x: bool(x[0] > 0), (1, 1, 0, 0)),
    "a download": (lambda x: x.cpu(), (0, 1, 0, 1)),
    "tolist": (lambda x: x.tolist(), (0, 1, 0, 1)),
    "a list": (lambda x: torch.tensor([1.0, 2.0], device="gpu"), (0, 1, 1, 0)),
    "an upload that does not block": (lambda x: torch.ones(2).to("gpu", non_blocking=True), (0, 0, 1, 0)),
    "indices of the host": (lambda x: x[[0, 2]], (1, 1, 1, 0)),
    "a mask": (lambda x: x[x > 0], (2, 1, 0, 0)),
    "unique": (torch.unique, (1, 1, 0, 0)),
    "a list of one dtype": (lambda x: torch._foreach_neg([x, x, x]), (1, 0, 0, 0)),
    "a list of two dtypes": (lambda x: torch._foreach_neg([x, x, x.double()]), (4, 0, 0, 0)),
    "a sum of two lists' dtypes": (lambda x: torch._foreach_add([x, x], [x.half()] * 2), (3, 0, 0, 0)),
    "a list cast": (lambda x: torch._foreach_copy_([blank(x, torch.half)] * 3, [x] * 3), (1, 0, 0, 0)),
    "a list cast to two dtypes": (
        lambda x: torch._foreach_copy_([blank(x, torch.half), blank(x, torch.float)], [x, x]),
        (2, 0, 0, 0),
    ),
    "synchronize": (lambda x: torch.get_device_module(x.device).synchronize(), (0, 1, 0, 0)),
}


@pytest.mark.parametrize("case", COSTS)
def test_it_counts_each_kind_of_call(second, case):
    (call, expected), x = COSTS[case], ones(4)
    with second.counting() as count:
        call(x)
    assert (count.launches, count.waits, count.uploads, count.downloads) == expected


def test_it_counts_a_loop_with_its_backward_pass(second):
    x, weight = ones(3, 2), ones(2, 2, requires_grad=True)
    with second.counting() as whole:
        for _ in range(5):
            with second.counting() as step:
                loss = (x @ weight).sum()
                (gradient,) = torch.autograd.grad(loss, weight)
                with torch.no_grad():
                    weight.sub_(gradient, alpha=0.1)
        loss.item()
    assert step.operators == {"mm": 2, "sum": 1, "fill_": 1, "sub_": 1}
    assert (step.waits, whole.launches, whole.waited_at) == (0, 25, {"_local_scalar_dense": 1})
    torch.testing.assert_close(weight.cpu(), torch.full((2, 2), 1 - 5 * 0.1 * 3))


# Each call on two vectors of 100 floats, and the bytes that it reads and writes.
TRAFFIC = {
    "a view and an allocation": (lambda x, y: torch.empty_like(x.view(10, 10).T), 0),
    "a sum": (lambda x, y: x + y, 800 + 400),
    "a sum in place": (lambda x, y: x.add_(y), 800 + 400),
    "a sum into a target": (lambda x, y: torch.add(x, y, out=x.new_empty(0)), 800 + 400),
    "a slice": (lambda x, y: x[::2].neg(), 200 + 200),
    "an expanded factor": (lambda x, y: x.view(10, 10) * y[:10].expand(10, 10), 440 + 400),
    "a scalar of the host": (lambda x, y: x * torch.tensor(2.0), 400 + 400),
    "a copy": (lambda x, y: x.copy_(y), 400 + 400),
    "a cast": (lambda x, y: x.bfloat16(), 400 + 200),
    "a list cast": (lambda x, y: torch._foreach_copy_([blank(x, torch.half)] * 2, [x, y]), 800 + 400),
    "a list scaled": (lambda x, y: torch._foreach_mul_([x, y], 2.0), 800 + 800),
    "a list's norms": (lambda x, y: torch._foreach_norm([x, y]), 800 + 8),
    "zeros": (lambda x, y: torch.zeros_like(x), 400),
    "two results": (lambda x, y: x.view(10, 10).max(1), 400 + 40 + 80),
    "a download": (lambda x, y: x.cpu(), 400),
}


@pytest.mark.parametrize("case", TRAFFIC)
def test_it_counts_the_bytes_that_each_kind_of_call_moves(second, case):
    (call, expected), x, y = TRAFFIC[case], ones(100), ones(100)
    with second.counting() as count:
        call(x, y)
    assert count.bytes_moved == expected


def test_adamw_writes_the_gradient_back_only_when_it_unscales_it(second):
    def moved(**scaling):
        with second.counting() as count:
            adamw_step(ones(100), ones(100), **scaling)
        return count.moved_by["_fused_adamw_"]

    # It reads four vectors and the count of steps, and writes three vectors.
    assert moved() == 4 * 400 + 4 + 3 * 400
    assert moved(grad_scale=ones()) == moved() + 4 + 400


@pytest.fixture
def before(second):
    """The bytes that other tests have left on the device."""
    gc.collect()
    return second.live_bytes()


def test_the_peak_is_of_storages_that_live_at_once(second, before):
    kept = ones(100)
    with second.counting() as count:
        for _ in range(3):
            corner = (kept + 1).view(10, 10)[0, :1]
    # Each sum is made while a view still holds the whole of the last one.
    assert count.peak_bytes - before == 3 * 400
    assert second.live_bytes() - before == 2 * 400
    del corner, kept
    assert second.live_bytes() == before


def test_memory_counts_what_is_saved_for_the_backward_pass_until_that_has_run(second, before):
    weight = ones(100, requires_grad=True)
    loss = weight.exp().exp().sum()
    assert second.live_bytes() - before == 3 * 400 + 4
    loss.backward()
    assert second.live_bytes() - before == 2 * 400 + 4


def test_memory_counts_a_target_that_grew_once_and_a_deep_copy_again(second, before):
    target = ones(0)
    torch.add(ones(100), 1, out=target)
    assert second.live_bytes() - before == 400
    twin = copy.deepcopy(target)
    assert second.live_bytes() - before == 400 + twin.nbytes


def test_its_random_numbers_are_a_stream_of_their_own():
    torch.manual_seed(1)
    hosts = torch.get_rng_state()
    first, following = (torch.rand(8, device="gpu").cpu() for _ in range(2))
    functional.dropout(ones(8))
    assert torch.equal(torch.get_rng_state(), hosts)
    assert not torch.equal(first, following)
    assert not torch.equal(first, torch.rand(8))
    torch.get_device_module("gpu").manual_seed(1)
    with torch.random.fork_rng(devices=[torch.device("gpu")], device_type="gpu"):
        assert torch.equal(torch.rand(8, device="gpu").cpu(), first)
    assert torch.equal(torch.rand(8, device="gpu").cpu(), first)


def mapped_gradient(x):
    return torch.func.vmap(torch.func.grad(lambda m: (m @ m).tanh().logsumexp(0).sum()))(x)


@pytest.mark.parametrize(
    "compute",
    [
        mapped_gradient,
        lambda x: torch.linalg.eigh(x @ x.mT).eigenvalues,
        lambda x: torch.linalg.solve_triangular(x.triu(), x, upper=True),
        lambda x: adamw_step(x.clone(), x.sin()),
        lambda x: copy.deepcopy(x),
        lambda x: torch.add(x, x, out=x.new_empty(0)),
    ],
)
def test_it_computes_what_the_cpu_does(compute):
    x = torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(0))
    result = compute(x.to("gpu"))
    assert result.device.type == "gpu"
    torch.testing.assert_close(result.cpu(), compute(x))


def test_mapping_over_trials_adds_no_launch(second):
    def launches(trials):
        x = ones(trials, 4, 4)
        with second.counting() as count:
            mapped_gradient(x)
        return count.launches

    assert launches(2) == launches(16) > 0


def test_moving_a_module_keeps_its_parameters():
    layer = nn.Linear(2, 2)
    weight = layer.weight
    assert layer.to("gpu").weight is weight
    assert weight.device.type == "gpu"


def test_autocast_lowers_products_and_raises_norms():
    with torch.autocast("gpu", torch.bfloat16):
        product = functional.linear(ones(2, 4), ones(4, 4))
        assert product.dtype == torch.bfloat16
        assert functional.layer_norm(product, (4,)).dtype == product.softmax(-1).dtype == torch.float32
        assert (ones(2, 2).double() @ ones(2, 2).double()).dtype == torch.float64


def attention_and_gradients(device, shape=(2, 3, 5, 8), **options):
    generator = torch.Generator().manual_seed(0)
    *inputs, upstream = (torch.randn(shape, generator=generator).to(device) for _ in range(4))
    mixed = functional.scaled_dot_product_attention(*(x.requires_grad_() for x in inputs), **options)
    return [x.cpu() for x in (mixed, *torch.autograd.grad(mixed, inputs, upstream))]


@pytest.mark.parametrize("shape", [(2, 3, 5, 8), (2, 2, 3, 5, 8)])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_equals_the_cpus(shape, causal):
    def options(device):
        return {"is_causal": True} if causal else {"attn_mask": (torch.arange(5)[None] < 3).to(device)}

    on_device, on_cpu = (attention_and_gradients(d, shape, **options(d)) for d in ("gpu", "cpu"))
    torch.testing.assert_close(on_device, on_cpu)


def test_attention_is_one_launch_each_way_unless_it_has_a_fifth_dimension(second):
    with second.counting() as fused:
        attention_and_gradients("gpu", dropout_p=0.1)
    with second.counting() as slow:
        attention_and_gradients("gpu", (2, 2, 3, 5, 8))
    assert fused.launches == 2
    assert slow.launches > 10


def test_attention_drops_the_same_weights_backward_as_forward():
    query, value = ones(1, 1, 16, 16), torch.eye(16, device="gpu")[None, None].requires_grad_()
    weights = functional.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    (gradient,) = torch.autograd.grad(weights, value, value.detach())
    assert set(weights.flatten().tolist()) == {0, 2 / 16}
    torch.testing.assert_close(gradient.cpu(), weights.mT.cpu())


def test_a_result_over_the_limit_runs_out_of_memory(second):
    with second.largest_result(400) as shortage:
        column = ones(100, 1)
        with pytest.raises(torch.OutOfMemoryError):
            column @ column.T
    assert shortage.raised == 1
    assert (column @ column.T).shape == (100, 100)


def test_memory_runs_out_at_the_chosen_use_and_changes_nothing(second):
    x = ones()
    with second.out_of_memory_at("add_", use=2):
        x.add_(1)
        with pytest.raises(torch.OutOfMemoryError):
            x.add_(10)
        x.add_(100)
    assert x.item() == 102
