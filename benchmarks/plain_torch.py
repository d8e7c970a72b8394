"""For each of the tricks in `models`, a function that puts torch's plain, public way in its place.

Each changes its process for good.
"""

from types import SimpleNamespace

import torch
from torch.optim.adamw import adamw as functional_adamw

from models.encoders import dropout, linear, loading
from models.fusion import linear as fused_linear
from models.methods import logistic
from models.train import optimizer, stepper, updates
from search import garbage


def adamw() -> None:
    counts: dict[int, torch.Tensor] = {}

    def step(
        trained: list[updates.Trained], gradients: list[torch.Tensor], rate: float, decay: float
    ) -> None:
        for each in trained:
            if not each.steps:
                counts[id(each)] = torch.zeros(())
            each.steps += 1
        functional_adamw(
            [each.parameter for each in trained],
            gradients,
            [each.exp_avg for each in trained],
            [each.exp_avg_sq for each in trained],
            [],
            [counts[id(each)] for each in trained],
            fused=True,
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
    engine = SimpleNamespace(run_backward=lambda terms, seeds, *_: torch.autograd.backward(terms, seeds))
    stepper.Variable = SimpleNamespace(_execution_engine=engine)


def clipping() -> None:
    torch._foreach_norm = lambda tensors: [torch.linalg.vector_norm(each) for each in tensors]
    torch._foreach_mul_ = lambda tensors, factor: [each.mul_(factor) for each in tensors]


def lifting() -> None:
    """Of the linear layers, which are all that an `mlp` lifts."""
    whole = fused_linear._linear.__wrapped__

    class WithRule(torch.autograd.Function):
        @staticmethod
        def setup_context(*_: object) -> None:
            """vmap asks for this, though only the rule is ever run."""

        @staticmethod
        def vmap(info, axes: tuple[int, ...], *stacked: torch.Tensor) -> tuple[torch.Tensor, int]:
            return whole(*(each.movedim(axis, 0) for each, axis in zip(stacked, axes, strict=True))), 0

    fused_linear._linear = WithRule.apply


def products() -> None:
    linear.IS_QUICKER = False


def bf16_weights() -> None:
    loading.HAS_LIBRARIES = False


def dropout_draws() -> None:
    del dropout.Dropout.forward


def allocator() -> None:
    garbage.keep_freed_memory = lambda: None
