"""For each of the tricks in `models`, a function that puts torch's plain, public way in its place.

Each changes its process for good.
"""

from types import SimpleNamespace

import torch
from torch.optim.adamw import adamw as functional_adamw

from models import products as our_products
from models.encoders import loading
from models.methods import logistic
from models.train import operators, optimizer
from search import garbage


def adamw() -> None:
    def step(weights, gradient, moments, count, rate, decay, divisor=None, skip=None) -> None:
        functional_adamw(
            [weights],
            [gradient],
            moments[:1],
            moments[1:],
            [],
            [count - 1],
            fused=True,
            grad_scale=divisor,
            found_inf=skip,
            amsgrad=False,
            maximize=False,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            lr=rate,
            weight_decay=decay,
        )

    optimizer.adamw = step


def lbfgs() -> None:
    """With no line search, which is the least that torch's can cost."""

    def minimise(gradient_at, start: torch.Tensor, tolerance: float) -> torch.Tensor:
        point = start.clone()

        def closure() -> float:
            with torch.no_grad():
                point.grad = gradient_at(point)
            return 0.0

        limits = {"max_iter": 500, "history_size": 10, "tolerance_grad": tolerance, "tolerance_change": 0}
        torch.optim.LBFGS([point], **limits).step(closure)
        return point

    logistic.minimise = minimise


def backward() -> None:
    def run_backward(terms, seeds, _, __, leaves, *___):
        return torch.autograd.grad(terms, leaves, seeds, allow_unused=True)

    engine = SimpleNamespace(run_backward=run_backward)
    optimizer.Variable = SimpleNamespace(_execution_engine=engine)


def lifting() -> None:
    """Of the linear layers, which are all that an `mlp` lifts."""
    whole = operators._linear.__wrapped__

    class WithRule(torch.autograd.Function):
        @staticmethod
        def setup_context(*_: object) -> None:
            """vmap asks for this, though only the rule is ever run."""

        @staticmethod
        def vmap(info, axes: tuple[int, ...], *stacked: torch.Tensor) -> tuple[torch.Tensor, int]:
            return whole(*(each.movedim(axis, 0) for each, axis in zip(stacked, axes, strict=True))), 0

    operators._linear = WithRule.apply


def products() -> None:
    our_products.IS_AMD = False


def bf16_weights() -> None:
    loading.HAS_ONEDNN = False


def allocator() -> None:
    garbage.keep_freed_memory = lambda: None
