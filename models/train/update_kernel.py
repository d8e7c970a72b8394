"""AdamW as one Triton kernel for all the trials of a block. Triton comes with torch's builds for CUDA.

The update of a whole encoder is bound by memory. With the casts around it, torch's kernel moves 44 bytes for
each weight, and this one 28.
"""

import math
from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice


def update(
    matrices: Sequence[Tensor | None],
    by_trial: Sequence[Tensor | None],
    betas: tuple[float, float],
    epsilon: float,
    chunk: int,
) -> None:
    """Both lists are as the kernel takes them. The matrices' width is a multiple of `chunk`."""
    trials, width = matrices[0].shape  # type: ignore[union-attr]
    shares, logs = [1 - beta for beta in betas], map(math.log, betas)
    _adamw[width // chunk, trials](*matrices, *by_trial, *shares, *logs, epsilon, chunk)


@triton.jit(do_not_specialize_on_alignment=["rates", "counts"])
def _adamw(  # type: ignore[no-untyped-def]
    weights,
    working,
    gradients,
    means,
    squares,
    rates,
    decays,
    counts,
    divisors,
    skips,
    mean_share,
    square_share,
    log_beta1,
    log_beta2,
    epsilon,
    chunk: tl.constexpr,
):
    trial = tl.program_id(1)
    if skips is not None:  # noqa: SIM102  # Triton settles this one as it compiles.
        if tl.load(skips + trial) > 0:
            return
    at = (trial.to(tl.int64) * tl.num_programs(0) + tl.program_id(0)) * chunk + tl.arange(0, chunk)
    gradient = tl.load(gradients + at).to(tl.float32)
    if divisors is not None:
        gradient /= tl.load(divisors + trial)
    mean, square, weight = tl.load(means + at), tl.load(squares + at), tl.load(weights + at)
    mean += mean_share * (gradient - mean)
    square += square_share * (gradient * gradient - square)
    count = tl.load(counts + trial)
    spread = tl.sqrt(square / -libdevice.expm1(count * log_beta2)) + epsilon
    move = mean / -libdevice.expm1(count * log_beta1) / spread + tl.load(decays + trial) * weight
    weight -= tl.load(rates + trial) * move
    tl.store(means + at, mean)
    tl.store(squares + at, square)
    tl.store(weights + at, weight)
    if working is not None:
        tl.store(working + at, weight)
