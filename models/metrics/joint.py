"""NLL, and joint NLL by dyadic sampling with the draw's expectation taken exactly."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

TAU = 10
_PAIRING_SEED = 0


def partners(rows: int) -> NDArray[np.int64]:
    """For each row the other row of its pair: the next in one fixed random cycle."""
    cycle = np.random.default_rng(_PAIRING_SEED).permutation(rows)
    partner = np.empty(rows, np.int64)
    partner[cycle] = np.roll(cycle, -1)
    return partner


def log_mean_exp(values: Tensor) -> Tensor:
    """Over the first axis."""
    return values.logsumexp(0) - math.log(len(values))


def pair_nll(first: Tensor, second: Tensor, form: str) -> Tensor:
    """−E_k log mean_z exp(k · first + (τ − k) · second), where k counts the draws of the first row.

    first, second: [indices, pairs], the log-probabilities of the two rows' labels. Gives [pairs].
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


def likelihood_scores(
    log_p: Tensor, weights: NDArray[np.float64], form: str
) -> tuple[dict[str, float], NDArray[np.float32]]:
    """`nll` and `joint_nll`, and each row's pair's joint NLL.

    log_p: [indices, rows], the log-probability of each row's label. `weights` sum to 1.
    """
    partner = partners(log_p.shape[1])
    nll = -log_mean_exp(log_p).double().cpu().numpy()
    pairs = pair_nll(log_p, log_p[:, torch.from_numpy(partner)], form).double().cpu().numpy()
    # Only what a pair adds to its two rows is weighted by pair, so a plain model scores τ × NLL exactly.
    interaction = pairs - TAU / 2 * (nll + nll[partner])
    pair_weights = weights * weights[partner]
    joint = TAU * (weights @ nll) + pair_weights @ interaction / max(pair_weights.sum(), 1e-300)
    return {"nll": float(weights @ nll), "joint_nll": float(joint)}, pairs.astype(np.float32)
