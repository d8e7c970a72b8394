"""A model's answers on rows, and their scores."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from models.errors import DivergedError
from models.methods.head import Output
from models.metrics.declared import SCORES
from models.metrics.joint import likelihood_scores
from models.metrics.scores import label_scores
from models.training.classifier import Classifier
from models.types import Answers, Predictions, Rows

ROUGH_INDICES = 100
"""An epistemic model's curves use this many indices; its final scores use all."""
_PAIRS_AT_ONCE = 65_536
"""Pairs of a row and an index."""
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    predictions: Predictions
    h: Tensor


def _outputs(model: Classifier, x: Tensor, index_limit: int | None) -> Iterator[tuple[slice, Output]]:
    """The head's output on a few rows at a time, which bounds the memory that many indices take."""
    model.head.index_limit = index_limit
    indices = min(model.config.values.get("eval_indices", 1), index_limit or math.inf)
    size = max(1, min(_ROWS_AT_ONCE, int(_PAIRS_AT_ONCE // indices)))
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        yield rows, model.answer(x[rows])


def _by_class(logits: Tensor) -> Tensor:
    """Log-probabilities as [classes, indices, rows]: a softmax over a short last axis is slow on a CPU."""
    return logits.permute(2, 0, 1).contiguous().log_softmax(0)


@torch.no_grad()
def evaluate(model: Classifier, x: Tensor, rows: Rows, *, rough: bool = False) -> Evaluation:
    """Scores the features `x` of these rows. The model must be in evaluation mode."""
    labels = torch.tensor(rows.labels, device=x.device)
    means, of_labels, vectors = [], [], []
    for some, output in _outputs(model, x, ROUGH_INDICES if rough else None):
        log_p = _by_class(output.logits)
        of_labels.append(log_p.gather(0, labels[some].expand(1, log_p.shape[1], -1))[0])
        means.append(log_p.exp_().mean(1).T)
        vectors.append(output.h)
    probabilities = torch.cat(means).cpu().numpy()
    require_finite({"probability": float(probabilities.sum())})
    weights = np.ones(len(x)) if rows.weights is None else rows.weights
    weights = weights / weights.sum()
    form = model.config.values.get("joint_form", "dyadic")
    scores, pairs = likelihood_scores(torch.cat(of_labels, 1), weights, form)
    scores |= label_scores(probabilities, rows.labels, weights)
    require_finite(scores)
    return Evaluation(
        {name: scores[name] for name in SCORES}, Predictions(probabilities, pairs), torch.cat(vectors)
    )


@torch.no_grad()
def answer(model: Classifier, x: Tensor) -> Answers:
    """Probabilities and uncertainties for the features `x`. The model must be in evaluation mode."""
    probabilities = x.new_empty(len(x), model.head.context.classes)
    total, aleatoric, variance = x.new_empty(3, len(x))
    for rows, output in _outputs(model, x, None):
        p = _by_class(output.logits).exp_()
        mean = p.mean(1, keepdim=True)
        probabilities[rows] = mean[:, 0].T
        total[rows] = torch.special.entr(mean).sum(0)[0]
        aleatoric[rows] = torch.special.entr(p).sum(0).mean(0)
        variance[rows] = (p - mean).square().mean(1).sum(0)
    parts = (
        probabilities.argmax(1),
        probabilities,
        total,
        aleatoric,
        (total - aleatoric).clamp(min=0),
        variance,
    )
    return Answers(*(part.cpu().numpy() for part in parts))


def require_finite(figures: Mapping[str, float]) -> None:
    for name, value in figures.items():
        if not math.isfinite(value):
            raise DivergedError(f"the model diverged: {name} is {value}; a lower learning rate may help")
