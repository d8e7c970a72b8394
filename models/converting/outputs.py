"""From the vectors that a head reads to all that `predict` gives, in operations that can be traced."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.errors import ModelError
from models.head import checked
from models.saved.predictor import Predictor
from models.targets.number import UNITS
from models.train.evaluation import calibrated
from models.train.model import Classifier

ABSTAINED = -1
_LEAVING_TORCH = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy"}


class Outputs(nn.Module):
    def __init__(self, predictor: Predictor, model: Classifier) -> None:
        super().__init__()
        self.head, self._config = model.head.requires_grad_(False), model.config
        self._calibration, self._least = model.calibration, predictor.threshold
        self.names = ["probabilities"] * model.target.has_classes + ["prediction", *predictor.uncertainties]
        self.by_row = bool(model.config.source)
        """A user's head may count its rows in Python, so that a trace holds only for as many as it saw."""

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        target, logits = self._config.target, checked(self.head(features), self.head, len(features)).logits
        if not target.has_classes:
            (mean, deviation), each = self._calibration[UNITS].tolist(), logits[:, :, 0].double()
            spread = (each - each.mean(0)).square().mean(0).sqrt()
            return (mean + deviation * each.mean(0), deviation * spread)[: len(self.names)]
        logits = calibrated(logits, self._calibration)
        each = target.probabilities(logits, 2)
        probabilities = each.mean(0)
        total = target.entropy(probabilities, _entropy_term, 1)
        aleatoric = target.entropy(each, _entropy_term, 2).mean(0)
        epistemic = (total - aleatoric).clamp(min=0)
        novelties = {"entropy": total, "epistemic": epistemic, "max_logit": -logits.mean(0).amax(1)}
        found = {
            "probabilities": probabilities,
            "prediction": self._prediction(probabilities),
            "uncertainty": total,
            "aleatoric": aleatoric,
            "epistemic": epistemic,
            # A graph's outputs must be distinct values.
            "novelty": novelties[self._config.novelty] + 0.0,
        }
        return tuple(found[name] for name in self.names)

    def _prediction(self, probabilities: Tensor) -> Tensor:
        if "thresholds" in self._calibration:
            return (probabilities >= self._calibration["thresholds"]).long()
        chosen = probabilities.argmax(1)
        if self._config.target.has_order:
            chosen = (probabilities[:, :-1].cumsum(1) < 0.5).long().sum(1)
        # NaN is under every threshold, so a row with no probabilities gets no class either.
        is_sure = probabilities.amax(1) >= _rounded_up(self._least or 0.0)
        return torch.where(is_sure & ~probabilities[:, 0].isnan(), chosen, ABSTAINED)

    def check_traceable(self, features: Tensor) -> None:
        """A trace would keep the one branch, or the one number, that its example gave."""
        self.head(features.as_subclass(_Watched))


class _Watched(Tensor):
    """All that is computed from one of these is one too."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (name := getattr(func, "__name__", "")) in _LEAVING_TORCH:
            raise ModelError(
                f"its head takes values that depend on the text out of torch (with {name}), as `if` on a "
                "tensor does, and ONNX cannot follow that; write it with tensors, such as by torch.where"
            )
        return super().__torch_function__(func, types, args, kwargs)


def _entropy_term(p: Tensor) -> Tensor:
    return -p * p.clamp(min=torch.finfo(torch.float32).tiny).log()


def _rounded_up(threshold: float) -> float:
    """The least float32 that reaches it."""
    near = np.float32(threshold)
    return float(near if float(near) >= threshold else np.nextafter(near, np.float32(2)))
