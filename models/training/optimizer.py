"""Updates: AdamW, Riemannian Adam for points on a manifold, the schedule, clipping and loss scaling."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from models.prompts.verbalizer import Verbalizer
from models.training.adamw import AdamW
from models.training.classifier import Classifier

# The share of the full rate, given the share of the steps after the warm-up that are done.
_SCHEDULES: Mapping[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1.0,
}


def rate_share(step: int, steps: int, warmup: float, schedule: str) -> float:
    """The share of the full rate at a step counted from 0. No step is wasted at a rate of zero."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return _SCHEDULES[schedule]((step - rising) / (steps - rising))


def _clip(gradients: list[Tensor], most: float) -> None:
    """As `clip_grad_norm_`. On a CPU, reading the norm costs nothing, and may save a pass over them all."""
    if not gradients:
        return
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    share = most / (norm + 1e-6)
    if not share.is_cpu or share < 1:
        torch._foreach_mul_(gradients, share.clamp(max=1))


class Optimizer:
    """Updates the whole model, or with `head_only` its head, over a known number of steps."""

    def __init__(self, model: Classifier, steps: int, *, head_only: bool) -> None:
        self._values, self._steps = model.config.values, steps
        self._parameters = [p for p in (model.head if head_only else model).parameters() if p.requires_grad]
        on_manifold = [p for p in self._parameters if hasattr(p, "manifold")]
        self._parts: list[torch.optim.Optimizer] = []
        groups = self._groups(model, head_only)
        if groups:
            self._parts.append(AdamW(groups))
        if on_manifold:
            from geoopt.optim import RiemannianAdam

            # Its rate is the length of a point's whole step, where Adam's is that of each coordinate's.
            rates = [{"params": [p], "lr": self._values["lr"] * math.sqrt(p.shape[-1])} for p in on_manifold]
            self._parts.append(RiemannianAdam(rates))
        self._rates = [(group, group["lr"]) for part in self._parts for group in part.param_groups]
        self._scaler = torch.GradScaler(
            model.device.type, init_scale=1024.0, enabled=self._values.get("precision") == "fp16"
        )

    def _groups(self, model: Classifier, head_only: bool) -> list[dict[str, Any]]:
        pretrained: list[nn.Module] = []
        if "encoder_lr" in self._values and not head_only:
            pretrained += [module for name, module in model.reader.named_children() if name != "prompt"]
            pretrained += [module for module in model.head.modules() if isinstance(module, Verbalizer)]
        slow = {id(p) for module in pretrained for p in module.parameters()}
        undecayed = {id(p) for p in model.head.undecayed()}
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for p in self._parameters:
            if not hasattr(p, "manifold"):
                rate = self._values["encoder_lr" if id(p) in slow else "lr"]
                decay = 0.0 if id(p) in undecayed else self._values.get("weight_decay", 0.0)
                groups.setdefault((rate, decay), []).append(p)
        return [
            {"params": params, "lr": rate, "weight_decay": decay} for (rate, decay), params in groups.items()
        ]

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def forget_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self, number: int) -> None:
        share = rate_share(number, self._steps, self._values["warmup"], self._values["schedule"])
        for group, rate in self._rates:
            group["lr"] = rate * share
        if self._values["max_grad_norm"]:
            for part in self._parts:
                self._scaler.unscale_(part)
            _clip([p.grad for p in self._parameters if p.grad is not None], self._values["max_grad_norm"])
        for part in self._parts:
            self._scaler.step(part)
        self._scaler.update()
        self.forget_gradients()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """What a resumed run needs, as tensors and as JSON-able numbers."""
        entries = {
            f"{place}.{parameter}.{name}": value
            for place, part in enumerate(self._parts)
            for parameter, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }
        tensors = {key: value for key, value in entries.items() if isinstance(value, Tensor)}
        numbers = {key: value for key, value in entries.items() if key not in tensors}
        return tensors, {"entries": numbers, "scaler": self._scaler.state_dict()}

    def restore(self, tensors: Mapping[str, Tensor], numbers: Mapping[str, Any]) -> None:
        states: list[dict[int, dict[str, Any]]] = [{} for _ in self._parts]
        for key, value in {**tensors, **numbers["entries"]}.items():
            place, parameter, name = key.split(".")
            own = value.clone() if isinstance(value, Tensor) else value
            states[int(place)].setdefault(int(parameter), {})[name] = own
        rates = [rate for _, rate in self._rates]
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict({"state": state, "param_groups": part.state_dict()["param_groups"]})
        # Loading turns Riemannian Adam's count of steps into a float32 tensor, which rounds differently.
        for key, value in numbers["entries"].items():
            place, parameter, name = key.split(".")
            self._parts[int(place)].state_dict()["state"][int(parameter)][name] = value
        # Loading replaces the groups.
        self._rates = list(
            zip((group for part in self._parts for group in part.param_groups), rates, strict=True)
        )
        self._scaler.load_state_dict(numbers["scaler"])
