"""One update of AdamW or of Riemannian Adam, on state that the caller keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor


@dataclass(eq=False)
class Trained:
    """A parameter, how it learns, and Adam's state for it."""

    name: str
    parameter: Tensor
    rate: float
    decay: float
    exp_avg: Tensor
    exp_avg_sq: Tensor
    steps: int = 0

    @property
    def on_manifold(self) -> bool:
        return hasattr(self.parameter, "manifold")


def adamw(trained: Sequence[Trained], gradients: Sequence[Tensor], rate: float, decay: float) -> None:
    """For parameters of one type. torch's public way to this kernel adds a tenth to small heads' time."""
    for each in trained:
        each.steps += 1
    device = trained[0].parameter.device
    torch._fused_adamw_(
        [each.parameter for each in trained],
        list(gradients),
        [each.exp_avg for each in trained],
        [each.exp_avg_sq for each in trained],
        [],
        [_count(each.steps, device) for each in trained],
        lr=rate,
        beta1=0.9,
        beta2=0.999,
        weight_decay=decay,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )


@lru_cache(maxsize=4)
def _count(steps: int, device: torch.device) -> Tensor:
    return torch.full((), float(steps), device=device)


def riemannian_adam(trained: Trained, gradient: Tensor, rate: float | Tensor) -> None:
    """geoopt's, for points on a manifold."""
    from geoopt.optim import RiemannianAdam

    point = trained.parameter
    optimizer = RiemannianAdam([point])
    optimizer.param_groups[0]["lr"] = rate
    optimizer.state[point] = {
        "step": trained.steps,
        "exp_avg": trained.exp_avg,
        "exp_avg_sq": trained.exp_avg_sq,
    }
    point.grad = gradient
    optimizer.step()
    point.grad = None
    trained.steps += 1
