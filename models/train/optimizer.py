"""One trial's updates: which parameters learn at what rate, the schedule, clipping and loss scaling."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from models.prompts.verbalizer import Verbalizer
from models.train.classifier import Classifier
from models.train.updates import Trained, adamw, riemannian_adam

# The share of the full rate, given the share of the steps after the warm-up that are done.
_SCHEDULES: Mapping[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1.0,
}

FIRST_SCALE = 1024.0
"""Under `fp16` the loss is multiplied by a scale, so that small gradients do not vanish."""
_STEPS_TO_GROW = 2000
_MOMENTS = ("exp_avg", "exp_avg_sq")


def rate_share(step: int, steps: int, warmup: float, schedule: str) -> float:
    """The share of the full rate at a step counted from 0. No step is wasted at a rate of zero."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return _SCHEDULES[schedule]((step - rising) / (steps - rising))


def gradient_factor(norm: Tensor, most: Tensor | float, scale: Tensor | float) -> Tensor:
    """Takes gradients of this norm back from the loss's scale, and clips them as `clip_grad_norm_` does."""
    return (most / (norm + 1e-6 * scale)).clamp(max=1 / scale)


class Optimizer:
    """Updates the whole model, or with `head_only` its head, over a known number of steps."""

    def __init__(self, model: Classifier, steps: int, *, head_only: bool) -> None:
        self._values, self._steps = model.config.values, steps
        self.most: float = self._values["max_grad_norm"] or math.inf
        self.scales = self._values.get("precision") == "fp16"
        self.scale = FIRST_SCALE if self.scales else 1.0
        self._since_overflow = 0
        # Adam's state is made before any step, so that a lack of memory strikes where a step can be redone.
        self._groups = self._grouped(model, head_only)
        self.trained = [each for group in self._groups for each in group]

    def _grouped(self, model: Classifier, head_only: bool) -> list[list[Trained]]:
        """Parameters that one kernel can update. Points on a manifold come last, each by itself."""
        pretrained: list[nn.Module] = []
        if "encoder_lr" in self._values and not head_only:
            pretrained += [module for name, module in model.reader.named_children() if name != "prompt"]
            pretrained += [module for module in model.head.modules() if isinstance(module, Verbalizer)]
        slow = {id(p) for module in pretrained for p in module.parameters()}
        undecayed = {id(p) for p in model.head.undecayed()}
        groups: dict[object, list[Trained]] = {}
        points = []
        for name, p in model.head.named_parameters("head") if head_only else model.named_parameters():
            if not p.requires_grad:
                continue
            # AdamW's kernel goes through memory in order, whatever a user's parameter has for strides.
            p.data = p.data.contiguous()
            moments = torch.zeros_like(p.data), torch.zeros_like(p.data)
            if hasattr(p, "manifold"):
                # Its rate is the length of a point's whole step, where Adam's is that of each coordinate's.
                points.append([Trained(name, p, self._values["lr"] * math.sqrt(p.shape[-1]), 0.0, *moments)])
            else:
                rate = self._values["encoder_lr" if id(p) in slow else "lr"]
                decay = 0.0 if id(p) in undecayed else self._values.get("weight_decay", 0.0)
                groups.setdefault((rate, decay, p.dtype), []).append(Trained(name, p, rate, decay, *moments))
        return [*groups.values(), *points]

    def share(self, number: int) -> float:
        """Of the full rates, at this step."""
        return rate_share(number, self._steps, self._values["warmup"], self._values["schedule"])

    @torch.no_grad()
    def step(self, number: int, gradients: Mapping[str, Tensor]) -> None:
        """A parameter with no gradient is left alone. A step that overflows is skipped for them all."""
        groups = [
            kept for group in self._groups if (kept := [each for each in group if each.name in gradients])
        ]
        by_group = [[gradients[each.name] for each in group] for group in groups]
        if groups and (self.scales or self.most < math.inf) and not self._clip(by_group):
            return
        share = self.share(number)
        for group, own in zip(groups, by_group, strict=True):
            if group[0].on_manifold:
                riemannian_adam(group[0], own[0], share * group[0].rate)
            else:
                adamw(group, own, share * group[0].rate, group[0].decay)

    def _clip(self, groups: Sequence[list[Tensor]]) -> bool:
        """False if the gradients have overflowed. Only under `fp16` does this wait for a GPU."""
        # A GPU takes a list in one launch only if it is all of one type.
        by_type: dict[torch.dtype, list[Tensor]] = {}
        for group in groups:
            by_type.setdefault(group[0].dtype, []).extend(group)
        norms = [norm for gradients in by_type.values() for norm in _norms(gradients)]
        norm = torch.linalg.vector_norm(torch.stack(norms))
        scale = self.scale
        if self.scales and not self.count_step(bool(norm.isfinite())):
            return False
        factor = gradient_factor(norm, self.most, scale)
        # On a CPU, reading the factor costs nothing, and may save a pass over all gradients.
        if not factor.is_cpu or factor != 1:
            for dtype, gradients in by_type.items():
                torch._foreach_mul_(gradients, factor.to(dtype))
        return True

    def count_step(self, is_finite: bool) -> bool:
        """Halves the loss's scale after an overflow, and doubles it after many steps with none."""
        self._since_overflow = self._since_overflow + 1 if is_finite else 0
        if not is_finite:
            self.scale /= 2
        elif self._since_overflow == _STEPS_TO_GROW:
            self.scale, self._since_overflow = 2 * self.scale, 0
        return is_finite

    def _keys(self) -> dict[str, Trained]:
        """A parameter's name in a checkpoint: its optimiser's place, and its own place in that."""
        flat = [each for each in self.trained if not each.on_manifold]
        parts = [part for part in (flat, self.trained[len(flat) :]) if part]
        return {
            f"{place}.{number}": each for place, part in enumerate(parts) for number, each in enumerate(part)
        }

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """What a resumed run needs, as tensors on the CPU and as JSON-able numbers."""
        keys = self._keys()
        tensors = {
            f"{key}.{name}": getattr(each, name).to("cpu", copy=True).contiguous()
            for key, each in keys.items()
            for name in _MOMENTS
        }
        entries = {f"{key}.step": each.steps for key, each in keys.items()}
        return tensors, {
            "entries": entries,
            "scaler": {"scale": self.scale, "_growth_tracker": self._since_overflow},
        }

    def restore(self, tensors: Mapping[str, Tensor], numbers: Mapping[str, Any]) -> None:
        """A count of steps may be a number or a tensor, and a parameter that has taken none may be absent."""
        saved = {**tensors, **numbers["entries"]}
        for key, each in self._keys().items():
            each.steps = int(saved.get(f"{key}.step", 0))
            for name in _MOMENTS:
                setattr(
                    each, name, torch.empty_like(each.parameter.data).copy_(saved.get(f"{key}.{name}", 0))
                )
        self.scale = numbers["scaler"].get("scale", self.scale)
        self._since_overflow = numbers["scaler"].get("_growth_tracker", 0)


def _norms(gradients: list[Tensor]) -> Sequence[Tensor]:
    norms = torch._foreach_norm(gradients)
    return norms if gradients[0].dtype == torch.float32 else [norm.float() for norm in norms]
