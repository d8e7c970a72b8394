"""The training loop and the score that the plain torch scripts share."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def rate_share(step: int, steps: int, warmup: float) -> float:
    """Of the full rate, at a step counted from 0. It rises, then falls in a line."""
    rising = math.ceil(warmup * steps)
    return min((step + 1) / rising, (steps - step) / max(steps - rising, 1))


def train(
    loss_of: Callable[[Tensor], Tensor],
    optimizers: Sequence[torch.optim.Optimizer],
    rows: int,
    settings: dict[str, Any],
    device: str,
) -> None:
    """`loss_of` is given a batch's positions, on `device`."""
    steps = settings["epochs"] * math.ceil(rows / settings["batch_size"])
    share = partial(rate_share, steps=steps, warmup=settings["warmup"])
    schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, share) for optimizer in optimizers]
    parameters = [p for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]]
    for _ in range(settings["epochs"]):
        for batch in torch.randperm(rows, device=device).split(settings["batch_size"]):
            loss_of(batch).backward()
            if settings["max_grad_norm"]:
                nn.utils.clip_grad_norm_(parameters, settings["max_grad_norm"])
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()


def weighted_f1(labels: Sequence[int], logits: Tensor) -> float:
    """Each class's F1, weighted by its rows. It needs no scikit-learn, which a GPU's machine may lack."""
    true, predicted, classes = np.array(labels), logits.argmax(1).cpu().numpy(), logits.shape[1]
    support, claimed, right = (
        np.bincount(each, minlength=classes) for each in (true, predicted, true[true == predicted])
    )
    return float(np.average(2 * right / np.maximum(support + claimed, 1), weights=support))
