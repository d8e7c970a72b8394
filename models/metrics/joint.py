"""NLL, and joint NLL by dyadic sampling with the draw's expectation taken exactly."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.metrics.scored import TAU
from models.metrics.sums import Floats

_PAIRING_SEED = 0


def cycle(rows: int) -> NDArray[np.int64]:
    """One fixed random order of the rows. Each is paired with the next, and the last with the first."""
    return np.random.default_rng(_PAIRING_SEED).permutation(rows)


def partners(rows: int) -> NDArray[np.int64]:
    """For each row the other row of its pair."""
    order, partner = cycle(rows), np.empty(rows, np.int64)
    partner[order] = np.roll(order, -1)
    return partner


def log_mean_exp(values: Tensor) -> Tensor:
    """Over the first axis."""
    return values.logsumexp(0) - math.log(len(values))


def pair_nll(first: Tensor, second: Tensor, form: str) -> Tensor:
    """−E_k log mean_z exp(k · first + (τ − k) · second), where k counts the draws of the first row.

    first, second: [indices, ...], the log-probabilities of the two rows' labels. Gives [...].
    """
    if len(first) == 1:
        return -TAU / 2 * (first[0] + second[0])
    kept = 1 if form == "both_rows" else 0
    draws = TAU - 2 * kept
    total = torch.zeros_like(first[0])
    for drawn in range(draws + 1):
        count = drawn + kept
        total -= math.comb(draws, drawn) / 2**draws * log_mean_exp(count * first + (TAU - count) * second)
    return total


def row_nlls(log_p: Tensor, partner: NDArray[np.int64], form: str) -> Tensor:
    """[rows, 2]: each row's NLL, and the joint NLL of it and its partner. An axis of trials may come first.

    log_p: [indices, rows], the log-probability of each row's label.
    """
    first = log_p.movedim(-2, 0).contiguous()
    second = first.index_select(-1, torch.from_numpy(partner).to(log_p.device, non_blocking=True))
    return torch.stack([-log_mean_exp(first), pair_nll(first, second, form)], -1)


def joint_score(nll: Floats, pairs: Floats, weights: Floats) -> Floats:
    """The joint NLL of weighted rows, from the two columns of `row_nlls`."""
    partner, weights = partners(nll.shape[-1]), weights / weights.sum(-1, keepdims=True)
    # Only what a pair adds to its two rows is weighted by pair, so a plain model scores τ × NLL exactly.
    interaction = pairs - plain_pairs(nll)
    pair_weights = weights * weights.take(partner, -1)
    added = (pair_weights * interaction).sum(-1) / np.maximum(pair_weights.sum(-1), 1e-300)
    return np.asarray(TAU * (weights * nll).sum(-1) + added)


def plain_pairs(nll: Floats) -> Floats:
    """The joint NLL of each row's pair, under a model with one index."""
    return np.asarray(TAU / 2 * (nll + nll.take(partners(nll.shape[-1]), -1)))
