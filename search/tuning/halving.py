"""Early stopping by asynchronous successive halving (ASHA; Li et al., MLSys 2020)."""

from collections.abc import Iterable, Sequence

import numpy as np

from search.study.spec import EarlyStopping

_MIN_RIVALS = 2


def cutoffs(rule: EarlyStopping, rivals: Iterable[Sequence[float]], epochs: int) -> dict[int, float]:
    """For each rung below `epochs`, the best merit so far that a trial needs to go on.

    That is the 1 - 1/factor quantile among the rivals' curves that reached the rung.
    """
    curves = list(rivals)
    needed = {}
    rung = rule.grace
    while rung < epochs:
        reached = [max(curve[:rung]) for curve in curves if len(curve) >= rung]
        if len(reached) >= _MIN_RIVALS:
            needed[rung] = float(np.quantile(reached, 1 - 1 / rule.factor))
        rung *= rule.factor
    return needed
