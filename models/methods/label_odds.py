"""With several labels to a row: each label's log-odds, from its base rate and from a score (Platt)."""

import torch
from torch import Tensor

from models.methods.lbfgs import minimise

USUAL_SLOPE, SLOPE_SPREAD = 10.0, 5.0
"""The prior of the slope, for scores between −1 and 1. It decides alone where no row can be held out."""
SHARED_SPREAD, OWN_SPREAD = 2.0, 0.5
"""Of the shift from the base rates that all labels share, and of each label's own."""
_LEAST_SLOPE = 1.0
"""Noise in few rows must not turn the ranking round."""
_TOLERANCE = 1e-3


def base_odds(labels: Tensor) -> Tensor:
    """Each label's log-odds in these rows. One more row, with any one label or none, keeps them finite."""
    return ((labels.sum(0) + 1 / (labels.shape[1] + 1)) / (len(labels) + 1)).logit()


def fit_odds(scores: Tensor, truth: Tensor, is_judged: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The likeliest slope, and each label's bias, under Gaussian priors.

    The first three are [held-out rows, classes]. `labels`, of all training rows, give the base rates.
    """
    classes = labels.shape[1]
    base, scores, truth = base_odds(labels).double(), scores.double(), truth.double()

    def line(point: Tensor) -> tuple[Tensor, Tensor]:
        """`point` counts in the priors' standard deviations."""
        slope, shared, own = point[0].split([1, 1, classes])
        return USUAL_SLOPE + SLOPE_SPREAD * slope, base + SHARED_SPREAD * shared + OWN_SPREAD * own

    def gradient_at(point: Tensor) -> Tensor:
        slope, bias = line(point)
        errors = ((slope * scores + bias).sigmoid() - truth) * is_judged
        shared = torch.stack([SLOPE_SPREAD * (errors * scores).sum(), SHARED_SPREAD * errors.sum()])
        return point + torch.cat([shared, OWN_SPREAD * errors.sum(0)])

    slope, bias = line(minimise(gradient_at, base.new_zeros(1, 2 + classes), _TOLERANCE))
    return slope.clamp(min=_LEAST_SLOPE).float(), bias.float()
