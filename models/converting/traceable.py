"""From a tokenizer's output to all that `predict` gives, in operations that can be traced.

The passes that train and predict lay texts out with NumPy, which a trace would take for constants.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from models.converting.framing import Frame, Framed
from models.converting.merging import merged
from models.converting.tokenizing import Tokenization
from models.encoders.attention import distance_buckets
from models.encoders.batch import Batch, pooled
from models.encoders.operands import Operands
from models.encoders.packed import PackedNetwork
from models.encoders.sentence_modules import sentence_vectors
from models.encoders.template import MEAN
from models.errors import ModelError
from models.head import checked
from models.saved.predictor import Predictor
from models.targets.number import UNITS
from models.train.evaluation import calibrated
from models.train.model import Classifier

ABSTAINED = -1
_LEAVING_TORCH = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy"}


class _Traced(Batch):
    """A text to a row, with each row in the place of a trial."""

    def __init__(self, framed: Framed, max_length: int) -> None:
        self._framed, self.width, self.has_reads = framed, max_length, False
        self.positions, self.has_segments = torch.arange(framed.ids.shape[1]), framed.segments is not None
        if framed.segments is not None:
            self.segments = framed.segments

    def buckets(self) -> Tensor:
        every = distance_buckets.__wrapped__(self.width, self.positions.device)
        by_distance = torch.tensor([*every[1:, 0].flip(0).tolist(), *every[0].tolist()])
        return by_distance[self.positions - self.positions[:, None] + (self.width - 1)]

    def bias(self, relative: Tensor | None, dtype: torch.dtype) -> Tensor:
        apart = torch.where(self._framed.present[:, None, None], 0.0, torch.finfo(dtype).min / 2)
        return apart if relative is None else apart + relative

    def attend(self, joint: Tensor, heads: int, bias: Tensor | None, kept: Tensor | None) -> Tensor:
        size = int(joint.shape[2]) // (3 * heads)
        query, key, value = joint.reshape(joint.shape[0], -1, 3 * heads, size).transpose(1, 2).split(heads, 1)
        weights = (query @ key.transpose(2, 3) * size**-0.5 + bias).softmax(-1)
        return (weights @ value).transpose(1, 2).flatten(2)


class Features(nn.Module):
    def __init__(self, model: Classifier, tokenization: Tokenization) -> None:
        super().__init__()
        words, prompt, self.network, tensors = merged(model)
        self._recipes, self._templates = model.config.inputs, tokenization.templates
        self._max_length, self._learned = self._recipes[0].max_length, len(prompt)
        self._frame = Frame(tokenization, self._max_length)
        self.words = nn.Parameter(torch.cat([prompt.flip(0), words]) if len(prompt) else words, False)
        self._names, self.tensors = list(tensors), nn.ParameterList(tensors.values()).requires_grad_(False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """[rows, views, size], and NaN for a row that is not what the model takes."""
        framed = self._frame(input_ids, attention_mask)
        words = functional.embedding(framed.ids + self._learned, self.words)
        tensors = dict(zip(self._names, self.tensors, strict=True))
        depths = (0, self._recipes[0].encoder.layers // 2) if self._recipes[-1].layer_means else ()
        if isinstance(self.network, PackedNetwork):
            last, *inner = self.network.states(
                words, _Traced(framed, self._max_length), Operands(tensors), depths
            )
        else:
            states = self.network.run(words, framed.segments, framed.present.long(), depths)
            # Padding that may attend to nothing can be NaN, which no weight of zero would remove.
            last, *inner = (torch.where(framed.present[..., None], each, 0.0) for each in states)
        rows, views = input_ids.shape[0], []
        for number, (recipe, template) in enumerate(zip(self._recipes, self._templates, strict=True)):
            own = slice(number * rows, (number + 1) * rows)
            present = framed.present[own]
            if recipe.pooling == "mask":
                views += _at_masks(last[own], framed.ids[own].eq(template.vocabulary.mask or 0), recipe.reads)
            else:
                vector = pooled(last[own], present, template.pooling)
                views += [sentence_vectors(recipe.sentence, tensors, vector) if recipe.sentence else vector]
            if recipe.layer_means:
                views += [pooled(each[own], present, MEAN) for each in inner]
        return torch.where(framed.is_sound[:, None, None], torch.stack(views, 1), torch.nan)


def _at_masks(states: Tensor, is_mask: Tensor, count: int) -> list[Tensor]:
    numbers = is_mask.long().cumsum(1) * is_mask.long()
    return [(states * (numbers == number + 1)[..., None].float()).sum(1) for number in range(count)]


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
