"""How much a score depends on which rows it was measured on, from the metric's own formula."""

import numpy as np
from numpy.typing import NDArray

from models.metrics.scored import Scored
from models.metrics.scores import Formula
from models.metrics.sums import Floats, Integers, Sums, SumsWithout

BLOCKS = 500
"""More rows than this are dealt into so many blocks. A standard error is then uncertain by 3%."""
SLOW_BLOCKS = 100
"""A formula that is not one of sums is called this often, each time without one block of the rows."""
_NUMBERS_AT_ONCE = 2**21


def influence(formula: Formula, rows: Scored, groups: Integers | None = None) -> NDArray[np.float32]:
    """What each block of the rows adds to the score. The rows must weigh the same.

    The dot product of two trials' is the jackknife covariance of their scores. Rows with one value of
    `groups` are no independent draws, and so share a block.
    """
    groups = np.arange(len(rows.labels)) if groups is None else groups
    blocks = _dealt(groups, BLOCKS if formula.is_of_sums else SLOW_BLOCKS)
    count = int(blocks.max()) + 1
    if count < 2:
        return np.full(1, np.nan, np.float32)
    if formula.is_of_sums:
        scores = without_each_row(formula, rows)
        shares = np.bincount(blocks, scores.mean() - scores) * (len(scores) - 1) / len(scores)
    else:
        scores = formula.of(rows.summed_by(Sums(1.0 * (blocks != np.arange(count)[:, None]))))
        shares = (scores.mean() - scores) * (count - 1) / count
    # Each row is in two pairs, so the pairs hold half as much information as independent ones would.
    factor = 2 if "joint_nll" in formula.reads else 1
    return np.asarray(shares * np.sqrt(factor * count / (count - 1)), np.float32)


def without_each_row(formula: Formula, rows: Scored) -> Floats:
    """The scores of a formula of sums."""
    size = len(rows.labels)
    distinct, places = (np.arange(size), np.arange(size)) if formula.reads else rows.alike()
    classes = (rows.probabilities.shape[-1] or len(rows.counts.true)) if rows.target.has_classes else 1
    step = max(_NUMBERS_AT_ONCE // classes, 1)
    parts = (distinct[start : start + step] for start in range(0, len(distinct), step))
    return np.concatenate([formula.of(rows.summed_by(SumsWithout(size, own))) for own in parts])[places]


def _dealt(groups: Integers, most: int) -> Integers:
    """Each row's block."""
    distinct, places = np.unique(groups, return_inverse=True)
    if len(distinct) <= most:
        return places
    return np.random.default_rng(0).permutation(len(distinct))[places] % most
